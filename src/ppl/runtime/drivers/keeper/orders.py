"""What a keeper is told at its start."""

import marshal


class Orders:
    def __init__(
        self,
        *,
        command: list[str],
        is_confined: bool,
        read: list[str],
        write: list[str],
        scratch: str,
        cache: str,
        network: bool | tuple[str, ...],
        is_throwaway: bool,
        output_rate: int,
    ) -> None:
        self.command = command
        # Whether `read` and `write` are all that the worker may open.
        self.is_confined = is_confined
        self.read, self.write = read, write
        # A folder that the worker can read, and that goes when it ends.
        self.scratch = scratch
        self.cache = cache
        # Everything, nothing, or the hosts that it may reach. Its proxy, if it has one, is among them.
        self.network = network
        # The worker must leave nothing behind, not even its output.
        self.is_throwaway = is_throwaway
        # In bytes a second.
        self.output_rate = output_rate

    def save(self, path: str) -> None:
        with open(path, "wb") as file:
            marshal.dump(vars(self), file)

    @classmethod
    def load(cls, path: str) -> "Orders":
        with open(path, "rb") as file:
            return cls(**marshal.load(file))
