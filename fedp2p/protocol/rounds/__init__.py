"""What both modes share in a round: one member announces a sum, and the others give their terms."""
