"""A TCP proxy on loopback that adds a round-trip delay, and limits nothing else.

Usage: python delay_proxy.py PORT TARGET_PORT MILLISECONDS
"""

import asyncio
import sys
from contextlib import suppress

port, target, one_way = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]) / 2000


async def forward(reader, writer):
    loop, in_flight = asyncio.get_running_loop(), asyncio.Queue()

    async def deliver():
        while True:
            due, data = await in_flight.get()
            await asyncio.sleep(max(0, due - loop.time()))
            if not data:
                return writer.close()
            writer.write(data)

    delivering = asyncio.create_task(deliver())
    with suppress(ConnectionError):
        while data := await reader.read(2**20):
            in_flight.put_nowait((loop.time() + one_way, data))
    in_flight.put_nowait((loop.time() + one_way, b""))
    await delivering


async def connect(client_reader, client_writer):
    await asyncio.sleep(2 * one_way)  # TCP's own handshake
    server_reader, server_writer = await asyncio.open_connection("127.0.0.1", target, limit=2**20)
    await asyncio.gather(forward(client_reader, server_writer), forward(server_reader, client_writer))


async def main():
    await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()


asyncio.run(main())
