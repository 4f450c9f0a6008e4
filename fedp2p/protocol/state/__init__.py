"""What a federation has learnt, how that moves on, and its form in bytes."""
