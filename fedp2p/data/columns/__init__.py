"""From a table of cells to its header, its text column and its label column."""
