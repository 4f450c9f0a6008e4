"""Links between members, and the ways to find them."""
