"""A step's weights when some members are missing from it, or have missed earlier ones.

A gradient of one class's rows is far larger than a batch's. If such a member were simply left out, and
then came back with the weight of several steps, the model would swing between the classes. So members with
the same schema share one weight, which stays as it was drawn.
"""

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from msgspec import structs

from fedp2p.protocol.records import Lag, Member, Seat

FINE = 1024  # parts of a roster's unit of weight


def due(roster: Sequence[Seat]) -> int:
    return FINE * sum(seat.weight for seat in roster)


def reweighted(
    roster: Sequence[Seat], members: Sequence[Member], lags: Mapping[str, Lag], apart: Container[str]
) -> list[Seat]:
    """The seats of those that are not `apart`. Each claims the weight of the steps that it has missed too."""
    for_a_row = due(roster) / sum(seat.rows for seat in roster)
    schema = {member.id: member.schema for member in members}
    alike = defaultdict[tuple[str, ...], list[Seat]](list)
    for seat in roster:
        alike[schema[seat.id]].append(seat)
    weights: dict[str, int] = {}
    for seats in alike.values():
        claims = {
            seat.id: FINE * seat.weight + math.ceil(lags.get(seat.id, Lag()).missed * seat.rows * for_a_row)
            for seat in seats
            if seat.id not in apart
        }
        claimed, shared = sum(claims.values()), due(seats)
        if len(seats) > 1 and claimed and shared:
            claims = {one: -(-claim * shared // claimed) for one, claim in claims.items()}
        weights |= claims
    return [_with(seat, weights[seat.id], lags.get(seat.id, Lag())) for seat in roster if seat.id in weights]


def _with(seat: Seat, weight: int, lag: Lag) -> Seat:
    turn = lag.prepared or max(seat.turn, min(weight, 1))
    return structs.replace(seat, turn=turn, weight=weight, prepared=bool(lag.prepared))
