"""Mosec, with the work and settings that its arguments name: WORK WORKERS BATCH WAIT_MS [MODEL_FOLDER]."""

import sys

import mosec
import msgspec

WORK, WORKERS, BATCH, WAIT_MS = sys.argv[1], *map(int, sys.argv[2:5])

if WORK == "arrays":
    import numpy as np
    import pictures


class Stage(mosec.Worker):
    """msgspec is quicker than Mosec's defaults, which are `json` outside and `pickle` between stages."""

    serialize = staticmethod(msgspec.json.encode)
    deserialize = staticmethod(msgspec.json.decode)
    serialize_ipc = staticmethod(msgspec.msgpack.encode)
    deserialize_ipc = staticmethod(msgspec.msgpack.decode)

    def forward(self, data):
        return [self.work(each) for each in data] if BATCH > 1 else self.work(data)


class Hop(Stage):
    def work(self, value):
        return {"text": value["text"], "hops": value["hops"] + 1}


class Draw(Stage):
    def work(self, offset):
        return pictures.draw(offset)

    def serialize_ipc(self, picture):
        """The array's own memory, which no serializer could beat."""
        return picture.data.cast("B")


class Corners(Stage):
    def deserialize_ipc(self, data):
        return np.frombuffer(data, np.float32).reshape(pictures.SHAPE)

    def work(self, picture):
        return pictures.corners(picture)


class Embed(Stage):
    def __init__(self):
        import minilm

        self.embed = minilm.load(sys.argv[5])

    def forward(self, data):
        return self.embed(data).tolist() if BATCH > 1 else self.embed([data])[0].tolist()


if __name__ == "__main__":
    server = mosec.Server()
    for stage in {"small": [Hop] * 3, "arrays": [Draw, Corners], "batching": [Embed]}[WORK]:
        server.append_worker(stage, num=WORKERS, max_batch_size=BATCH, max_wait_time=WAIT_MS)
    server.run()
