import asyncio
import inspect


def in_thread(test):
    """The client blocks, and the service shares this test's loop."""

    async def run(**fixtures):
        await asyncio.to_thread(test, **fixtures)

    run.__signature__ = inspect.signature(test)
    return run
