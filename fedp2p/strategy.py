"""The public Python API: all that your own strategy needs. See docs/how-to/write-a-strategy.md."""

from fedp2p.strategies.learner import LocalResult, LocalTraining, Turn
from fedp2p.strategies.strategy import Assignment, Memory, Strategy
from fedp2p.strategies.sync import Sync

__all__ = ["Assignment", "LocalResult", "LocalTraining", "Memory", "Strategy", "Sync", "Turn"]
