"""Works out what each member could read from the sums, from the rows that really went into every term."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedp2p.algorithms.fixed_point import Integers
from fedp2p.protocol.messages import Refused, Term
from fedp2p.protocol.records import Announcement
from fedp2p.simulation.toy import ToyLearner, Use
from fedp2p.simulation.world import Host, World

# Stated again, so that a change to the protocol's own figures does not pass unnoticed.
OTHER_MEMBERS, OTHER_ROWS = 2, 16

RowsByHost = Mapping[Host, frozenset[tuple[int, int]]]


@dataclass
class _Sum:
    uses: dict[Host, list[Use]] = field(default_factory=dict)
    masked: set[Host] = field(default_factory=set)


class Eavesdropper:
    """A sum counts as read once all its terms exist, even if the aggregator threw it away."""

    def __init__(self, world: World, fail: Callable[[str], None]) -> None:
        self._world, self._fail = world, fail
        self._under_way: dict[Announcement, _Sum] = {}
        self._read: dict[str, list[RowsByHost]] = {}  # by subject
        world.on_start.append(self._watch)

    def _watch(self, host: Host) -> None:
        contributor, learner = host.contributor, host.learner
        if contributor is None or not isinstance(learner, ToyLearner):
            return
        work, mask = contributor._work, contributor._masker.mask

        def noted_mask(term: Integers, announcement: Any, member_ids: Sequence[str]) -> None:
            self._under_way.setdefault(announcement, _Sum()).masked.add(host)
            mask(term, announcement, member_ids)

        async def noted_work(announcement: Announcement) -> Term | Refused:
            before = len(learner.uses)
            reply = await work(announcement)
            if isinstance(reply, Term):
                self._note(host, announcement, learner.uses[before:])
            return reply

        contributor._work, contributor._masker.mask = noted_work, noted_mask  # type: ignore[method-assign]

    def _note(self, host: Host, announcement: Announcement, uses: list[Use]) -> None:
        terms = self._under_way.setdefault(announcement, _Sum())
        terms.uses[host] = uses
        if uses and host not in terms.masked:
            self._check_admitted(host, f"its {announcement.task} had no mask")
        if len(terms.uses) < len(announcement.roster):
            return
        del self._under_way[announcement]
        rows = {one: used[-1].rows for one, used in terms.uses.items() if used}
        if not self._world.plan.private and not _hides(
            rows
        ):  # under --epsilon, counts are only roughly known
            for one in rows:
                self._check_admitted(one, f"a {announcement.task} had too little cover")
            self._check_unavoidable(announcement)
        if announcement.task in ("solve", "refit") and len(rows) > 1:
            self._check_width(terms, rows)
        if self._world.plan.masks_possible and not self._world.plan.private:
            for subject in {use.subject for used in terms.uses.values() for use in used if use.subject}:
                if len(rows) > 1 or subject != "statistics":  # which only its aggregator reads
                    self._check_differences(subject, rows)

    def _check_admitted(self, host: Host, what: str) -> None:
        if host.journal.disclosure.masked or self._world.plan.masking == "required":
            self._fail(f"{host.name} claims to be masked, though {what}")

    def _check_unavoidable(self, announcement: Announcement) -> None:
        """A step may lack cover only if the members on its roster hold too few rows to give it."""
        held = sorted(seat.rows for seat in announcement.roster)
        could_hide = len(held) > OTHER_MEMBERS and sum(held[:-1]) >= OTHER_ROWS
        if announcement.task == "step" and self._world.plan.masks_possible and could_hide:
            self._fail("a step had too little cover, though its members had the rows for it")

    def _check_width(self, terms: _Sum, rows: RowsByHost) -> None:
        wide = max(use.wide for used in terms.uses.values() for use in used)
        if wide and wide >= sum(sorted(map(len, rows.values()))[:-1]):
            self._fail("a Gram matrix had more random features than the rows that hide a member")

    def _check_differences(self, subject: str, rows: RowsByHost) -> None:
        for earlier in self._read.get(subject, []):
            nothing: frozenset[tuple[int, int]] = frozenset()
            differing = [
                one for one in {**earlier, **rows} if earlier.get(one, nothing) != rows.get(one, nothing)
            ]
            if len(differing) == 1:
                self._check_admitted(
                    differing[0], f"two sums of its {subject.split()[0]} differ by its rows alone"
                )
        self._read.setdefault(subject, []).append(rows)


def _hides(rows: RowsByHost) -> bool:
    """Whatever any one reader subtracts."""
    left = [[len(used) for host, used in rows.items() if host is not reader] for reader in rows]
    return all(len(counts) >= OTHER_MEMBERS and sum(counts) >= OTHER_ROWS for counts in left)
