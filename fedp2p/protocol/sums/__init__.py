"""All that a peer sends about its rows is a term of a sum. These are the sums."""
