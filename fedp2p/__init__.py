"""Peers train one text classifier together, with no server and no text shared.

The supported interface is the command line, the HTTP routes, the names below, `fedp2p.strategy` and
`fedp2p.task`. The rest is internal. See docs/how-to/use-from-python.md.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedp2p.answers import Answer, Candidate
    from fedp2p.api import RunningPeer, start_peer
    from fedp2p.errors import BadInput, Failure
    from fedp2p.serving.module import load_module
    from fedp2p.serving.predictor import Predictor
    from fedp2p.serving.source import load

__version__ = "0.3.0"
__all__ = [
    "Answer",
    "BadInput",
    "Candidate",
    "Failure",
    "Predictor",
    "RunningPeer",
    "load",
    "load_module",
    "start_peer",
]

# Each is imported at its first use, since every command and child process imports this package.
_MODULES = {
    "Answer": "answers",
    "BadInput": "errors",
    "Candidate": "answers",
    "Failure": "errors",
    "Predictor": "serving.predictor",
    "RunningPeer": "api",
    "load": "serving.source",
    "load_module": "serving.module",
    "start_peer": "api",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'fedp2p' has no attribute {name!r}")
        return getattr(import_module(f"fedp2p.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
