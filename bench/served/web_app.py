"""A FastAPI app with a route that takes 1 ms, and one that counts an upload."""

import asyncio
import time

from fastapi import FastAPI, Request

app = FastAPI()


@app.post("/work")
async def work(body: dict[str, int]) -> dict[str, int]:
    until = time.perf_counter() + 0.001
    while time.perf_counter() < until:
        pass
    return body


@app.post("/wait")
async def wait(body: dict[str, int]) -> dict[str, int]:
    await asyncio.sleep(0.001)
    return body


@app.post("/upload")
async def upload(request: Request) -> int:
    size = 0
    async for piece in request.stream():
        size += len(piece)
    return size
