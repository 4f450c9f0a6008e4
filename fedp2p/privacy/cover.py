"""When a sum hides its terms. Masks hide a term only among rows, so empty terms are no cover.

Any member may read a sum and subtract its own term. What is left must hold rows of two other members,
and enough of them. A term that is not masked is read by itself, so it needs as many rows of its own. The
difference of two tallies of one model is a sum too, so a member that gives the same tally to another roster
holds some rows back, and tells nobody which.
"""

from collections.abc import Sequence

FEWEST_MEMBERS = 3
FEWEST_ROWS = 16  # beside those of whoever reads the sum
FEWEST_ROWS_OF_A_NAME = 8  # that one member alone holds; a model's scores would give fewer away
HELD_BACK_SHARE = 0.05
ROWS_PER_FEATURE = 2
FEATURE_STEP = 64


def covers(rows: Sequence[int]) -> bool:
    """`rows` is each member's count of distinct rows in a sum."""
    return sum(count > 0 for count in rows) >= FEWEST_MEMBERS and beside_the_largest(rows) >= FEWEST_ROWS


def beside_the_largest(rows: Sequence[int]) -> int:
    return sum(rows) - max(rows, default=0)


def fewest_read(rows: Sequence[int], masked: bool) -> int:
    """The fewest rows of others that a reader can get by themselves."""
    given = [count for count in rows if count]
    return beside_the_largest(given) if masked and len(given) > 1 else min(given, default=0)


def spare_features(hiding: int, width: int) -> int:
    """How many more a head's sums may have. The more features for each row, the more they tell of it."""
    return max(0, hiding // ROWS_PER_FEATURE - width) // FEATURE_STEP * FEATURE_STEP


def topped_up(turns: Sequence[int], held: Sequence[int], masked: bool = True) -> list[int]:
    """The smallest turns raised together until they cover. The members must hold enough rows for that."""
    if not masked:
        return [
            max(turn, min(FEWEST_ROWS, rows)) if turn else 0 for turn, rows in zip(turns, held, strict=True)
        ]
    raised = list(turns)
    for level in range(1, FEWEST_ROWS + 1):
        if covers([min(turn, rows) for turn, rows in zip(raised, held, strict=True)]):
            break
        raised = [max(turn, min(level, rows)) if turn else 0 for turn, rows in zip(turns, held, strict=True)]
    return raised


def rows_to_hold_back(rows: int) -> int:
    return min(rows // 2, max(FEWEST_ROWS, int(HELD_BACK_SHARE * rows)))
