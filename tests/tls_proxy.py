"""A proxy that speaks TLS in front of a plain port on loopback. It passes on the bytes unchanged."""

import asyncio
import contextlib
import ssl
import threading


@contextlib.contextmanager
def tls_proxy(port, cert, key):
    """Gives the proxy's URL."""

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while chunk := await reader.read(65536):
                writer.write(chunk)

    async def relay(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(from_client, to_server), copy(from_server, to_client))

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(cert, key)
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        with contextlib.closing(
            runner.run(asyncio.start_server(relay, "127.0.0.1", 0, ssl=context))
        ) as proxy:
            thread = threading.Thread(target=loop.run_forever)
            thread.start()
            try:
                yield f"https://localhost:{proxy.sockets[0].getsockname()[1]}"
            finally:
                loop.call_soon_threadsafe(loop.stop)
                thread.join()
