"""Peers train one text classifier together, with no server and no text shared.

The supported interface is the command line, the status port and `fedp2p.strategy`. The rest is internal.
"""

__version__ = "0.2.0"
