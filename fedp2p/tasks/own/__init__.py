"""What a member adds to a classifier on its own machine, from its own rows. None of it is ever sent."""
