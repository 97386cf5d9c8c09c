"""`python -m benchmarks.receiver PORT DELAY`: a loopback webhook receiver that records each request as a start."""

import asyncio
import sys

from aiohttp import web

from benchmarks.evidence import record


async def serve(port, delay):
    async def handle(request):
        await request.read()
        record({"number": 0, "sent": 0})
        if delay:
            await asyncio.sleep(delay)
        return web.Response(text="ok")

    server = web.Server(handle, access_log=None)
    await asyncio.get_running_loop().create_server(server, "127.0.0.1", port, backlog=1024)
    print("the receiver is ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), float(sys.argv[2])))
