"""Users' tables, their labels, and ways to split them."""
