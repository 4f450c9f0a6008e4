"""`fedp2p retrain`: have a running peer read its files again, and ask for a new version."""

from argparse import ArgumentParser, Namespace

from fedp2p.cli.flags.state_dir import add_state_dir_flag, state_dir_from
from fedp2p.errors import BadInput, printable
from fedp2p.storage.commands import Order, send_order
from fedp2p.storage.membership import MembershipFiles
from fedp2p.storage.state_folder import is_in_use


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--erase",
        action="store_true",
        help="clear deleted rows from the cache, and have older versions dropped",
    )
    parser.add_argument(
        "--without", action="append", metavar="NAME", help="a member not to wait for; repeatable"
    )
    parser.add_argument(
        "--fewer-rows",
        action="store_true",
        help="the files are meant to have lost over a quarter of their rows",
    )
    add_state_dir_flag(parser)


def run(arguments: Namespace) -> None:
    folder = state_dir_from(arguments, running=True)
    if not is_in_use(folder):
        raise BadInput(f"no peer is running in {folder}: start it with `fedp2p peer`, and then retrain")
    if (files := MembershipFiles(folder)).exist and (enrolment := files.member()).is_removed:
        raise enrolment.removal()
    without = tuple(name.strip() for name in arguments.without or ())
    order = Order(erase=arguments.erase, without=without, fewer_rows=arguments.fewer_rows)
    for line in send_order(folder, order, lambda: is_in_use(folder)):
        print(printable(line[:1].upper() + line[1:] + "." * (not line.endswith("."))))
