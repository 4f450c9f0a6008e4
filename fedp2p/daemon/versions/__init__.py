"""A peer over the months: new versions, the one that it serves, erasures and the audit record."""
