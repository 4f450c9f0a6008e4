"""Who belongs to an invite-only federation: certificates, signed records and invitations."""
