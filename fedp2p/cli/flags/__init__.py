"""Flags that several commands share, and config files as flags."""
