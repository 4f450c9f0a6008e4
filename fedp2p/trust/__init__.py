"""Who belongs to an invite-only federation: certificates, signed deeds and invitations."""
