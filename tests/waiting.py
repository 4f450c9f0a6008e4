"""For tests that wait in real time, inside an event loop."""

import asyncio


def waiter(patience_s, poll_s):
    async def until(condition):
        async with asyncio.timeout(patience_s):
            while not condition():
                await asyncio.sleep(poll_s)

    return until
