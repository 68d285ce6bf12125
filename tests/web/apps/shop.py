from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import APIRouter, BackgroundTasks, FastAPI, Request, WebSocket
from fastapi.responses import RedirectResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel


@asynccontextmanager
async def lifespan(app):
    yield {"currency": "EUR"}


class Item(BaseModel):
    name: str


app = FastAPI(lifespan=lifespan, description="Sells things.")
router, items = APIRouter(), []


@router.get("")
def list_items(request: Request):
    return {"items": items, "currency": request.state.currency}


@router.post("", status_code=201)
async def add_item(item: Item, tasks: BackgroundTasks):
    tasks.add_task(items.append, item.name)
    return item


app.include_router(router, prefix="/items")
app.mount("/static", StaticFiles(directory="static"))
app.mount("/assets", StaticFiles(directory=Path(__file__).parent / "static"))


@app.get("/old", include_in_schema=False)
def old(request: Request):
    return RedirectResponse(request.url_for("list_items"))


@app.get("/count")
def count():
    return StreamingResponse((f"{n}\n" for n in range(3)), media_type="text/plain")


@app.get("/broken")
def broken():
    return 1 / 0


@app.websocket("/chat")
async def chat(socket: WebSocket):
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_json({"said": text})
