"""The plan that members share, the limits on a federation, plug-ins, and config files."""
