"""The three stages as three BentoML services, with every setting that we found to make them faster."""

import bentoml

TUNED = {
    "workers": 1,
    "metrics": {"enabled": False},
    "logging": {"access": {"enabled": False}},
    "monitoring": {"enabled": False},
    # By default a session is closed after 100 requests, which fails those still in flight on it.
    "runner_connection": {"max_requests": 10**9, "max_age": 10.0**9},
}


# Each method is async, which spares it a hop to a thread.
@bentoml.service(**TUNED)
class Second:
    @bentoml.api
    async def record(self, text: str, hops: int) -> dict:
        return {"text": text, "hops": hops + 1}

    @bentoml.api
    async def raw(self, content: bytes, /) -> bytes:
        return content


@bentoml.service(**TUNED)
class Third:
    @bentoml.api
    async def record(self, text: str, hops: int) -> dict:
        return {"text": text, "hops": hops + 1}

    @bentoml.api
    async def raw(self, content: bytes, /) -> bytes:
        return content


@bentoml.service(**TUNED)
class First:
    """Also the front, so BentoML needs one process fewer than ppl with its gateway."""

    second = bentoml.depends(Second)
    third = bentoml.depends(Third)

    @bentoml.api
    async def record(self, text: str, hops: int) -> dict:
        value = await self.second.record(text=text, hops=hops + 1)
        return await self.third.record(**value)

    @bentoml.api
    async def raw(self, content: bytes, /) -> bytes:
        return await self.third.raw(await self.second.raw(content))
