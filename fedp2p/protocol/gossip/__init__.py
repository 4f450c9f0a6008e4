"""Gossip mode: no aggregator. Each peer steps on its own, and averages with changing partners."""
