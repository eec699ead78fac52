"""slow_link.py HOST PORT SECONDS: joins standard input and output to a TCP port, delaying each direction."""

import asyncio
import sys
import time


async def carry(reader, write, delay):
    in_flight = asyncio.Queue()

    async def deliver():
        while (item := await in_flight.get())[1]:
            await asyncio.sleep(item[0] - time.monotonic())
            write(item[1])

    delivering = asyncio.create_task(deliver())
    while not reader.at_eof():
        data = await reader.read(1 << 16)
        in_flight.put_nowait((time.monotonic() + delay, data))
    in_flight.put_nowait((0, b""))
    await delivering


async def main(host, port, delay):
    remote, to_remote = await asyncio.open_connection(host, int(port))
    local = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(local), sys.stdin)

    def to_local(data):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    directions = [carry(local, to_remote.write, float(delay)), carry(remote, to_local, float(delay))]
    await asyncio.wait(map(asyncio.create_task, directions), return_when=asyncio.FIRST_COMPLETED)


asyncio.run(main(*sys.argv[1:]))
