"""Who may join, and this peer's links with those that have."""
