"""Aggregate mode: an elected member adds up one term from each member, round after round."""
