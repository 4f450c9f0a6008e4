"""Who belongs to a federation: certificates, signed records, and the ways in."""
