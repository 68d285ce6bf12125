"""The actor. It is sent to nodes by value and imports ppl late, so that it can say when a node lacks it."""

import ray


class Supervisor:
    def open(self, version: str) -> tuple[str, str]:
        """The node's address, and what is wrong with its installation, if anything."""
        address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        try:
            from ppl import __version__

            if __version__ != version:
                return address, f"has ppl {__version__}, and the server has {version}"
            from ppl.runtime.drivers.ray.host import Host
        except ImportError as error:
            return address, f"does not have ppl installed ({error})"
        self._host = Host(ray.get_runtime_context().get_node_id(), address)
        return address, ""

    def obey(self, orders: bytes) -> None:
        self._host.obey(orders)

    def take(self) -> bytes:
        return self._host.outbox.take()

    def supply(self, chunk: bytes) -> None:
        self._host.chunks.put(chunk)
