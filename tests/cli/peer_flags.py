"""What `fedp2p peer` makes of its flags, without starting anything."""

from fedp2p.cli import peer
from fedp2p.cli.flags.parser import Parser
from fedp2p.daemon.configuration import configure
from fedp2p.daemon.options import PEER
from fedp2p.options.table import only


def configured(*words):
    """The plan and the settings."""
    parser = Parser(prog="fedp2p peer", allow_abbrev=False)
    peer.add_arguments(parser)
    return configure(only(vars(parser.parse_args(map(str, words))), PEER))
