"""Runs a peer whose gradients and scores take five times as long. A launcher: PYTHON -P -m fedp2p peer ..."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

from fedp2p.cli.main import run_command
from fedp2p.learner.process.client import LearnerProcess

SLOWDOWN = 5


def slowed(call: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def slow_call(*arguments: Any) -> Any:
        began = time.monotonic()
        answer = await call(*arguments)
        await asyncio.sleep((SLOWDOWN - 1) * (time.monotonic() - began))
        return answer

    return slow_call


if __name__ == "__main__":
    for name in ("gradient", "score"):
        setattr(LearnerProcess, name, slowed(getattr(LearnerProcess, name)))
    run_command(sys.argv[sys.argv.index("peer") :])
