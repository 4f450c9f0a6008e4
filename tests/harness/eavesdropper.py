"""Works out what each member could read from the sums, from the rows that really went into every term."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedp2p.experiment.simulation.world import Host
from fedp2p.privacy.fixed_point import Integers
from fedp2p.protocol.messages import Refused, Term
from fedp2p.protocol.records import Announcement
from tests.harness.toy import ToyLearner, Use
from tests.harness.world import World

# Stated again, so that a change to the protocol's own figures does not pass unnoticed.
OTHER_MEMBERS, OTHER_ROWS = 2, 16

RowsByHost = Mapping[Host, frozenset[tuple[int, int]]]


@dataclass
class _Sum:
    uses: dict[Host, list[Use]] = field(default_factory=dict)
    masked: set[Host] = field(default_factory=set)


class Eavesdropper:
    """A sum counts as read by every member once all its terms exist, even if it was thrown away.

    In gossip mode, each group of a step has a sum of its own.
    """

    def __init__(self, world: World, fail: Callable[[str], None]) -> None:
        self._world, self._fail = world, fail
        self._under_way: dict[Announcement, _Sum] = {}
        self._read: dict[str, list[RowsByHost]] = {}  # by subject
        self._summed: set[Use] = set()  # those that are in some term
        world.on_start.append(self._watch)

    def _watch(self, host: Host) -> None:
        contributor = host.contributor
        if not isinstance(host.learner, ToyLearner):
            return
        work, mask = contributor._work, contributor._masker.mask

        def noted_mask(term: Integers, announcement: Any, member_ids: Sequence[str]) -> None:
            self._under_way.setdefault(announcement, _Sum()).masked.add(host)
            mask(term, announcement, member_ids)

        async def noted_work(announcement: Announcement, asker: str) -> Term | Refused:
            learner = host.learner  # a `retrain` may have replaced it
            assert isinstance(learner, ToyLearner)
            before = len(learner.uses)
            reply = await work(announcement, asker)
            if isinstance(reply, Term):
                # A slow member computes a step's term beforehand, perhaps beside another sum's.
                uses = learner.uses[before:]
                if any(seat.prepared and seat.id == host.node.me.id for seat in announcement.roster):
                    uses = [use for use in learner.uses if use.subject is None][-1:]
                elif not self._world.plan.private:
                    uses = [use for use in uses if (use.subject is None) == (announcement.stage == "step")]
                self._note(host, announcement, uses)
            return reply

        contributor._work, contributor._masker.mask = noted_work, noted_mask  # type: ignore[method-assign]

    def _note(self, host: Host, announcement: Announcement, uses: list[Use]) -> None:
        terms = self._under_way.setdefault(announcement, _Sum())
        terms.uses[host] = uses
        if announcement.in_groups and not self._summed.isdisjoint(uses):
            self._fail(f"a term of {host.name} entered two sums")
        self._summed.update(uses)
        if uses and host not in terms.masked:
            self._check_admitted(host, f"its {announcement.stage} had no mask")
        if len(terms.uses) < len(announcement.roster):
            return
        del self._under_way[announcement]
        rows = {one: used[-1].rows for one, used in terms.uses.items() if used}
        if not self._world.plan.private and not _hides(
            rows
        ):  # under --epsilon, counts are only roughly known
            for one in rows:
                self._check_admitted(one, f"a {announcement.stage} had too little cover")
            self._check_unavoidable(announcement)
        if announcement.stage in ("solve", "refit") and len(rows) > 1:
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
        could_hide |= len(held) < announcement.contributors  # its group could have joined another
        if announcement.stage == "step" and self._world.plan.masks_possible and could_hide:
            self._fail("a step had too little cover, though its members had the rows for it")

    def _check_width(self, terms: _Sum, rows: RowsByHost) -> None:
        wide = max(use.wide for used in terms.uses.values() for use in used)
        if wide and wide >= sum(sorted(map(len, rows.values()))[:-1]):
            self._fail("a Gram matrix had more random features than the rows that hide a member")

    def _check_differences(self, subject: str, rows: RowsByHost) -> None:
        sums = self._read.setdefault(subject, [])
        if rows not in sums:
            sums.append(rows)
            for host in _isolated(sums) if len(sums) > 1 else []:
                self._check_admitted(host, f"two sums or more of its {subject.split()[0]} give its rows away")


def _isolated(sums: Sequence[RowsByHost]) -> list[Host]:
    """Those of whom some reader gets rows alone, by any linear combination of these sums and its own terms.

    That is so if the sums have a lower rank once that member's rows are left out too.
    """
    nothing: frozenset[tuple[int, int]] = frozenset()
    grams = {
        host: np.array(
            [[len(one.get(host, nothing) & other.get(host, nothing)) for one in sums] for other in sums]
        )
        for host in {host: None for rows in sums for host in rows}
    }
    whole, rank = sum(grams.values()), np.linalg.matrix_rank
    unknown = {reader: whole - gram for reader, gram in grams.items()}
    return [
        host
        for host, gram in grams.items()
        if any(rank(left - gram) < rank(left) for reader, left in unknown.items() if reader is not host)
    ]


def _hides(rows: RowsByHost) -> bool:
    """Whatever any one reader subtracts."""
    left = [[len(used) for host, used in rows.items() if host is not reader] for reader in rows]
    return all(len(counts) >= OTHER_MEMBERS and sum(counts) >= OTHER_ROWS for counts in left)
