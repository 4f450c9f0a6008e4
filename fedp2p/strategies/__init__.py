"""What a member computes in a round, and what all do with the mean. One algorithm to a file."""
