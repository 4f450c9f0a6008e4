"""This machine's cores, memory and processes."""
