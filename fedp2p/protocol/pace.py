"""What counts as an ordinary speed in a federation."""

from collections.abc import Sequence


def usual_seconds(timings: Sequence[tuple[float, int]]) -> float:
    """The median of (seconds, rows) by rows: a member is not slow for having more rows to do."""
    half, seen = sum(rows for _, rows in timings) / 2, 0
    for seconds, rows in sorted(timings):
        seen += rows
        if seen >= half:
            return seconds
    return 0.0
