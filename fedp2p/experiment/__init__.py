"""Grids of federations: from a short file to a report."""
