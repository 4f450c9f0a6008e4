"""Gossip mode: small, changing groups add up their terms, and pass the sums along a tree."""
