"""What hides a peer's rows, and how much of that may be claimed."""
