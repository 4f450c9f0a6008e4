"""Ports, links between members, admission and mDNS."""
