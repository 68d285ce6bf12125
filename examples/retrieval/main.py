"""The routes. Whoever has the URL can search, and a change to the documents also needs the editors' token."""

import os
import secrets
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Query
from library import Library, Passage

DATA = Path(__file__).with_name("data")
DATA.mkdir(exist_ok=True)

app = FastAPI(title="Retrieval")
library = Library(DATA / "library.db")


def require_editor(authorization: Annotated[str, Header()] = "") -> None:
    token = os.environ.get("EDITOR_TOKEN")
    if not token or not secrets.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
        raise HTTPException(401, "Send the editors' token.", {"WWW-Authenticate": "Bearer"})


@app.get("/search")
def search(q: str, count: Annotated[int, Query(ge=1, le=50)] = 3) -> list[Passage]:
    return library.search(q, count)


@app.get("/documents")
def list_documents() -> list[str]:
    return library.names()


@app.put("/documents/{name}", status_code=204, dependencies=[Depends(require_editor)])
def put_document(name: str, text: Annotated[str, Body(embed=True, max_length=1_000_000)]) -> None:
    library.put(name, text)


@app.delete("/documents/{name}", status_code=204, dependencies=[Depends(require_editor)])
def delete_document(name: str) -> None:
    if not library.delete(name):
        raise HTTPException(404, "There is no such document.")


# A schedule's input is no place for a token. This route needs none, since it changes no document.
@app.post("/reindex")
def reindex() -> dict[str, int]:
    return {"passages": library.reindex()}
