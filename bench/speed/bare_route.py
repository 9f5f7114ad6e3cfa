"""A Litestar route that does nothing, served by the same code and uvicorn options as ours."""

import asyncio
from contextlib import nullcontext

import uvloop
from litestar import Litestar, get

from app.server.listener import serve
from app.settings import read_settings
from app.web.asgi import ServedApp


@get("/")
async def route() -> dict[str, str]:
    return {"status": "ok"}


if __name__ == "__main__":
    site = ServedApp(Litestar([route], logging_config=None), lambda: asyncio.sleep(0))
    uvloop.run(serve(read_settings(), nullcontext(site)))
