"""A version or an export at work, with no federation: in a script, or behind `fedp2p serve`."""
