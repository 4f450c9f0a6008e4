"""`fedp2p peer`: run a peer."""

from argparse import ArgumentParser, Namespace

from fedp2p.cli.flags.data import add_reading_flags
from fedp2p.cli.flags.parser import add_machine_flags, add_options
from fedp2p.cli.logs import log_to_stderr
from fedp2p.daemon.configuration import configure
from fedp2p.daemon.options import PEER, PeerOptions
from fedp2p.daemon.settings import PlainSettings
from fedp2p.machine.resources import lasting_objects
from fedp2p.options.machine import ACCESS
from fedp2p.options.plan import PLAN
from fedp2p.options.rows import EXTRA_READING
from fedp2p.options.table import only


def add_arguments(parser: ArgumentParser) -> None:
    add_options(parser, only(PEER, [*PeerOptions.__annotations__, *PlainSettings.__annotations__]))
    add_options(parser, ACCESS, "who may ask the model")
    add_reading_flags(parser)
    add_options(parser, EXTRA_READING, "reading the extra rows")
    add_options(parser, PLAN, "the plan, which all members must share; a restart keeps what it omits")
    add_machine_flags(parser)


def run(arguments: Namespace) -> None:
    plan, settings = configure(only(vars(arguments), PEER))
    log_to_stderr()
    with lasting_objects():
        from fedp2p.daemon.peer import run_peer  # after the flags are checked, since it takes a moment
    run_peer(plan, settings)
