"""The transport of an invite-only federation: one link between each pair of members, by any path."""
