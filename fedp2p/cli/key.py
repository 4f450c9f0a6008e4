"""`fedp2p key`: make the key of a closed federation, or save one that was copied here."""

import shlex
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from fedp2p.errors import BadInput
from fedp2p.printable import printable
from fedp2p.storage.files import private_folder
from fedp2p.storage.key import fingerprint, new_key, read_key, write_key
from fedp2p.storage.places import saved_key_path


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", help="write a new key")
    create.add_argument("file", type=Path, nargs="?", metavar="FILE", help="default: save it for this user")
    copied = actions.add_parser("import", help="save a copied key for this user")
    copied.add_argument("file", type=Path, metavar="FILE")


def run(arguments: Namespace) -> None:
    if arguments.action == "import":
        key = read_key(arguments.file)
        _save(saved_key_path(), key)
        print(
            printable(
                f"Saved key {fingerprint(key)} in {saved_key_path()}. Peers use it from their next start."
            )
        )
        return
    path, key = arguments.file or saved_key_path(), new_key()
    _save(path, key)
    where = "every machine, this one too" if arguments.file else "every other machine"
    print(printable(f"Wrote key {fingerprint(key)} to {path}"))
    print(
        printable(
            f"Copy it by a private way, and on {where}, run: fedp2p key import {shlex.quote(path.name)}"
        )
    )


def _save(path: Path, key: bytes) -> None:
    if path.exists():
        with suppress(BadInput):
            if read_key(path) == key:
                return
        raise BadInput(f"{path} exists, and a lost key can't be made again: move it away first")
    if path == saved_key_path():
        private_folder(path.parent)
    elif not path.parent.is_dir():
        raise BadInput(f"there is no folder {path.parent}: create it, or name another file")
    write_key(path, key)
