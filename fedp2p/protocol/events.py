"""What a node tells its observer, so that a test can check it from outside. An observer changes nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedp2p.privacy.fixed_point import Bytes, Integers
from fedp2p.protocol.records import Announcement, Outcome

if TYPE_CHECKING:
    from fedp2p.protocol.state.state import State


@dataclass(frozen=True)
class Linked:
    """The node is about to hold the state after this link, which it made or was sent."""

    outcome: Outcome
    payload: Bytes
    state: "State"


@dataclass(frozen=True)
class Adopted:
    """It is about to hold a state that it took whole from a member."""

    state: "State"


@dataclass(frozen=True)
class TermBegun:
    announcement: Announcement


@dataclass(frozen=True)
class TermGiven:
    announcement: Announcement
    term: Integers  # as it is sent


NodeEvent = Linked | Adopted | TermBegun | TermGiven
Observer = Callable[[NodeEvent], None]
