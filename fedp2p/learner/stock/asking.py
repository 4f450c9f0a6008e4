"""Put a question to transformers without importing it, which takes seconds and keeps its memory."""

import importlib
import json
import subprocess
import sys

from fedp2p.learner.process.environment import child_environment
from fedp2p.machine.working_folder import substitute_folder

ANSWERS = "fedp2p.learner.stock.answers"


class NoVerdict(Exception):
    pass


def ask(question: str, subject: str) -> str:
    """Call a function of `answers.py`: in a short-lived process, unless this one has paid for the import."""
    if "transformers" not in sys.modules:
        reply = reply_from_child(question, subject)
    else:
        reply = importlib.import_module(ANSWERS).reply(question, subject)
    if "error" in reply:
        raise NoVerdict(reply["error"])
    return str(reply["answer"])


def reply_from_child(question: str, subject: str) -> dict[str, str]:
    try:
        with subprocess.Popen(
            [sys.executable, "-P", "-m", ANSWERS, question, subject],
            stdin=subprocess.PIPE,  # it ends when this closes
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=child_environment(),
            cwd=substitute_folder(),
        ) as child:
            assert child.stdout is not None
            return dict(json.loads(child.stdout.read().splitlines()[-1]))
    except (OSError, ValueError, IndexError):
        return {"error": "its process gave no answer, and may have run out of memory"}
