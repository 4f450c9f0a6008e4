"""A peer of an invite-only federation: founding, joining, its network, and what its admins do."""
