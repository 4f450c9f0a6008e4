"""Requests whose answers take long. The asker repeats one, and is told whether the work still moves."""

import asyncio
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec import structs

from fedp2p.protocol.concurrency import now
from fedp2p.protocol.membership.rpc import CALL_TIMEOUT_S, Declined, Rpc
from fedp2p.protocol.messages import Contribute, Gather, Message, Refused, Working
from fedp2p.protocol.records import MAX_SENTENCE_CHARS, Announcement, Fault

ReplyT = TypeVar("ReplyT", bound=Message)

POLL_S = 1.0


class Hung(Exception):
    """A member answers, but its work does not move."""


class Dropout(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.reason)
        self.fault = fault

    @classmethod
    def of(cls, member_id: str, cause: Exception) -> "Dropout":
        reason = str(cause)[:MAX_SENTENCE_CHARS]
        if isinstance(cause, Declined) and cause.kind == "repeat":
            return cls(Fault(member_id, "repeat", reason))
        return cls(Fault(member_id, "hung" if isinstance(cause, Hung) else "failed", reason))


@dataclass(frozen=True)
class Work(Generic[ReplyT]):
    """The work that an announcement has started."""

    announcement: Announcement
    asker: str
    task: asyncio.Task[ReplyT | Refused]
    began_at: float

    def outdates(self, other: Announcement) -> bool:
        """Only while an envelope can be under way, so that one wrong number blocks nothing for good."""
        ours = self.announcement
        rival = other.aggregator == ours.aggregator and other.parent <= ours.parent
        return rival and other.attempt <= ours.attempt and now() - self.began_at < CALL_TIMEOUT_S

    async def reply(self) -> ReplyT | Refused | None:
        """None if the work is still under way after a short while."""
        await asyncio.wait([self.task], timeout=POLL_S)
        if self.task.cancelled():
            return Refused("stale", "another attempt took its place")
        return self.task.result() if self.task.done() else None


async def ask_until_done(
    rpc: Rpc, member_id: str, request: Contribute | Gather, expected: type[ReplyT], patience_s: float
) -> ReplyT:
    """Raises `Hung`, or one of `CALL_ERRORS`."""
    ticks, moved_at = None, now()
    while isinstance(reply := await rpc.ask(member_id, request, expected, Working), Working):
        if reply.ticks != ticks:
            ticks, moved_at = reply.ticks, now()
        elif now() - moved_at > patience_s:
            raise Hung("its work has stopped moving")
        request = structs.replace(request, commit=None)
    assert isinstance(reply, expected)
    return reply
