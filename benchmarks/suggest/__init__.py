"""What `fedp2p suggest` gains, and what it costs."""
