"""Typed options, and the one check of their values, from the command line, a TOML file or Python."""
