"""OpenAI's API under `v1/`, for graphs whose types fit it. The backend is the one model."""

import time
from typing import Any

import msgspec

from ppl.errors import PplError
from ppl.runtime.gateway.adapters import REFUSALS, Request, adapts, name_of
from ppl.runtime.gateway.adapters.openai.chat import complete
from ppl.runtime.gateway.adapters.openai.embeddings import embed
from ppl.runtime.gateway.adapters.openai.shapes import MANUAL, refuse
from ppl.runtime.gateway.asgi import JSON, respond

_STARTED = int(time.time())

REFUSALS["v1"] = refuse
adapts("POST", "v1/chat/completions")(complete)
adapts("POST", "v1/embeddings")(embed)


@adapts("GET", "v1/*")
@adapts("POST", "v1/*")
async def models(request: Request) -> None:
    name = name_of(request.call)
    model = {"id": name, "object": "model", "created": _STARTED, "owned_by": "ppl"}
    replies: dict[str, Any] = {"v1/models": {"object": "list", "data": [model]}, f"v1/models/{name}": model}
    if request.path not in replies:
        message = f"This URL serves chat/completions, embeddings and models, and its one model is {name}."
        raise PplError("not_found", message, suggestion=MANUAL)
    await respond(request.send, 200, JSON, msgspec.json.encode(replies[request.path]))
