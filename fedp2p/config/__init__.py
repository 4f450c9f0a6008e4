"""The plan that members share, the limits on a federation, and config files."""
