"""Attacks on this member's own rows, that measure what its model and its sums give away."""
