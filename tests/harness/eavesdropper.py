"""Works out what each member could read from the sums, from the rows that really went into every term."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from fedp2p.protocol.events import NodeEvent, TermBegun, TermGiven
from fedp2p.protocol.records import Announcement
from fedp2p.protocol.sums.kinds import is_sound
from tests.harness.toy import ToyLearner, Use
from tests.harness.world import Host, World

# Stated again, so that a change to the protocol's own figures does not pass unnoticed.
OTHER_MEMBERS, OTHER_ROWS = 2, 16

RowsByHost = Mapping[Host, frozenset[tuple[int, int]]]
WeightsByHost = Mapping[Host, Mapping[tuple[int, int], float]]
UsesByHost = dict[Host, list[Use]]


class Eavesdropper:
    """A sum counts as read by every member once all its terms exist, even if it was thrown away.

    In gossip mode, each group of a step has a sum of its own.
    """

    def __init__(self, world: World, fail: Callable[[str], None]) -> None:
        self._world, self._fail = world, fail
        self._under_way: dict[Announcement, UsesByHost] = {}
        self._read: dict[str, list[WeightsByHost]] = {}  # by subject
        self._summed: set[Use] = set()  # those that are in some term
        self._begun: dict[Host, tuple[ToyLearner, int]] = {}  # the learner, and its uses until then
        self._holders_before: dict[Host, set[str]] = {}
        world.observers.append(self._observe)

    def _observe(self, host: Host, event: NodeEvent) -> None:
        match event:
            case TermBegun() if isinstance(host.learner, ToyLearner):
                self._begun[host] = host.learner, len(host.learner.uses)
                self._holders_before[host] = self._holders(host)
            case TermGiven(announcement, term) if host in self._begun:
                # Only masks keep a term's own checksum from adding up.
                self._note(
                    host, announcement, self._uses(host, announcement), not is_sound(term, announcement, 1)
                )

    def _uses(self, host: Host, announcement: Announcement) -> list[Use]:
        """A slow member computes a step's term beforehand, perhaps beside another sum's."""
        learner, before = self._begun[host]
        if any(seat.prepared and seat.id == host.node.me.id for seat in announcement.roster):
            return [use for use in learner.uses if use.subject is None][-1:]
        uses = learner.uses[before:]
        is_step = announcement.stage == "step"
        return uses if self._world.plan.private else [use for use in uses if (use.subject is None) == is_step]

    def _note(self, host: Host, announcement: Announcement, uses: list[Use], masked: bool) -> None:
        terms = self._under_way.setdefault(announcement, {})
        terms[host] = uses
        if announcement.in_groups and not self._summed.isdisjoint(uses):
            self._fail(f"a term of {host.name} entered two sums")
        self._summed.update(uses)
        if uses and not masked:
            self._check_admitted(host, f"its {announcement.stage} had no mask")
            self._check_masks_were_out_of_reach(host)
        if len(terms) < len(announcement.roster):
            return
        del self._under_way[announcement]
        rows = {one: used[-1].rows for one, used in terms.items() if used}
        if not self._world.plan.private and not _hides(
            rows
        ):  # under --epsilon, counts are only roughly known
            for one in rows:
                self._check_admitted(one, f"a {announcement.stage} had too little cover")
            self._check_unavoidable(announcement)
        if announcement.stage != "score" and not (self._world.plan.private or announcement.alone):
            self._check_rows_read(announcement, rows, masked)
        if announcement.stage in ("solve", "refit") and len(rows) > 1:
            self._check_width(terms, rows)
        if self._world.plan.masks_possible and not self._world.plan.private:
            for subject in {use.subject for used in terms.values() for use in used if use.subject}:
                if not announcement.alone or subject.startswith("score"):  # whose total is published
                    self._check_differences(
                        subject, {one: used[-1].weights for one, used in terms.items() if used}
                    )

    def _check_rows_read(self, announcement: Announcement, rows: RowsByHost, masked: bool) -> None:
        counts = [len(used) for used in rows.values() if used]
        fewest = sum(counts) - max(counts) if masked and len(counts) > 1 else min(counts, default=OTHER_ROWS)
        if fewest < OTHER_ROWS:
            self._fail(f"a member could read a {announcement.stage} of only {fewest} rows of others")

    def _check_masks_were_out_of_reach(self, host: Host) -> None:
        """Going by the members that it knew of both before and after it computed its term."""
        plan, here = self._world.plan, self._holders(host) & self._holders_before.get(host, set())
        if plan.masks_possible and not plan.private and len(here) > OTHER_MEMBERS:
            self._fail(f"{host.name} sent an unmasked term among {len(here)} members with rows")

    def _holders(self, host: Host) -> set[str]:
        live = host.node.live_members
        return {one.id for one in live if one.preparing or one.rows >= OTHER_ROWS}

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

    def _check_width(self, terms: UsesByHost, rows: RowsByHost) -> None:
        wide = max(use.wide for used in terms.values() for use in used)
        if wide and wide >= sum(sorted(map(len, rows.values()))[:-1]):
            self._fail("a Gram matrix had more random features than the rows that hide a member")

    def _check_differences(self, subject: str, rows: WeightsByHost) -> None:
        sums = self._read.setdefault(subject, [])
        if rows not in sums:
            sums.append(rows)
            for host in _isolated(sums) if len(sums) > 1 else []:
                self._check_admitted(host, f"two sums or more of its {subject.split()[0]} give its rows away")


def _isolated(sums: Sequence[WeightsByHost]) -> list[Host]:
    """Those of whom some reader gets rows alone, by any linear combination of these sums and its own terms.

    That is so if the sums have a lower rank once that member's rows are left out too.
    """
    grams = {}
    for host in {host: None for rows in sums for host in rows}:
        weights = [one.get(host, {}) for one in sums]
        each = np.array([[one.get(row, 0.0) for one in weights] for row in set().union(*weights)])
        grams[host] = each.T @ each if len(each) else np.zeros((len(sums), len(sums)))
    whole, rank = sum(grams.values()), partial(np.linalg.matrix_rank, tol=1e-7)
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
