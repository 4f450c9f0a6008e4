"""What a federation remembers of its users' requests: that each has acted, and which losses they allow."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from msgspec import Meta, Struct

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.protocol.records import Number, VersionRequest, Word

MOST_REMEMBERED = MAX_MEMBERS
Runs = Annotated[dict[Word, Number], Meta(max_length=MOST_REMEMBERED)]


class RequestLog(Struct, frozen=True):
    """Each mapping gives the run that started for a request, oldest first."""

    answered: Runs = {}  # by request, since a member may come back with an old one, or under a new id
    forgotten: Number = 0  # requests from before this run may be missing there, and are over
    asked: Runs = {}  # by the member whose user asked, and so confirmed its rows
    excused: Runs = {}  # by the member that was not to be waited for

    def is_open(self, request: VersionRequest) -> bool:
        return request.id not in self.answered and request.run >= self.forgotten

    def after(self, run: int, requests: Mapping[str, VersionRequest], present: Iterable[str]) -> "RequestLog":
        """Once `run` has started for these members' requests. One that is `present` is needed again."""
        answered = _newest(self.answered, (one.id for one in requests.values()), run)
        dropped = [run for key, run in self.answered.items() if key not in answered]
        back = set(present)
        away = {member: run for member, run in self.excused.items() if member not in back}
        return RequestLog(
            answered,
            max([self.forgotten, *dropped]),
            _newest(self.asked, requests, run),
            _newest(away, (member for one in requests.values() for member in one.without), run),
        )


def _newest(runs: Mapping[str, int], keys: Iterable[str], run: int) -> dict[str, int]:
    both = {**runs, **dict.fromkeys(keys, run)}
    return dict(sorted(both.items(), key=lambda item: (item[1], item[0]))[-MOST_REMEMBERED:])
