"""The form of each task's term, and what the aggregator makes of their sum."""

import numpy as np

from fedp2p.metrics import tally_size
from fedp2p.protocol import private_head, ridge, robust
from fedp2p.protocol.fixed_point import WIDE, Integers, decode_wide, encode_wide
from fedp2p.protocol.parcels import Bytes, as_bytes
from fedp2p.protocol.records import Announcement
from fedp2p.protocol.shortening import shortened
from fedp2p.protocol.state import State
from fedp2p.protocol.transitions import Rules, solution_payload


def term_layout(rules: Rules, state: State, announcement: Announcement) -> tuple[np.dtype, int]:
    width, labels = state.model.shape.width, len(state.model.labels)
    if announcement.task == "score":
        return WIDE, tally_size(labels)
    if announcement.task == "solve":
        private = rules.plan.private
        return WIDE, private_head.features_size(width) if private else ridge.statistics_size(width, labels)
    if rules.plan.private:
        return WIDE, state.model.values.size
    return rules.coding(state, len(announcement.roster)).dtype, rules.update_size(state)


def result_payload(rules: Rules, state: State, announcement: Announcement, totals: Integers) -> Bytes:
    """`totals` has one row, the sum; under a robust rule, one for each member. Raises `ValueError`."""
    plan, roster = rules.plan, announcement.roster
    rows = [seat.rows for seat in roster]
    trusting = plan.robust == "off"
    if announcement.task == "solve":
        terms = decode_wide(totals)
        if plan.private:
            return solution_payload(private_head.solve(state.model, terms[0], sum(rows)))
        statistics = terms[0] if trusting else robust.plausible_statistics(terms, rows)
        return solution_payload(ridge.solve(state.model, statistics))
    if trusting:
        return shortened(totals[0])
    if announcement.task == "score":
        return as_bytes(encode_wide(robust.plausible_tallies(decode_wide(totals), rows)))
    coding = rules.coding(state, len(roster))
    shares = np.array([seat.turn for seat in roster]) / sum(seat.turn for seat in roster)
    updates = np.stack(
        [coding.decode(term) / np.float32(share) for term, share in zip(totals, shares, strict=True) if share]
    )
    return shortened(coding.encode(robust.robust_mean(plan.robust, updates, shares[shares > 0]), 1.0))
