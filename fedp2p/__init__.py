"""Peers train one text classifier together, with no server and no text shared.

The supported interface is the command line and the status port. Modules are internal.
"""

__version__ = "0.1.0"
