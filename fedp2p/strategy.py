"""The public Python API: all that a strategy in a file of your own needs. See docs/strategies.md."""

from fedp2p.protocol.learner import LocalResult, LocalTraining, Turn
from fedp2p.protocol.strategies.strategy import Assignment, Memory, Strategy
from fedp2p.protocol.strategies.sync import Sync

__all__ = ["Assignment", "LocalResult", "LocalTraining", "Memory", "Strategy", "Sync", "Turn"]
