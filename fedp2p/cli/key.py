"""`fedp2p key`: make a key that admits whoever has it, or save one that was copied here."""

import secrets
import shlex
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from fedp2p.errors import BadInput, printable
from fedp2p.network.admission.ways import key_fingerprint
from fedp2p.storage.files import private_folder
from fedp2p.storage.key import read_key, write_key
from fedp2p.storage.places import saved_key_path


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", help="write a new key")
    create.add_argument("file", type=Path, nargs="?", metavar="FILE", help="default: save it for this user")
    copied = actions.add_parser("import", help="save a copied key for this user")
    copied.add_argument("file", type=Path, metavar="FILE")


def run(arguments: Namespace) -> None:
    lines = _import(arguments.file) if arguments.action == "import" else _create(arguments.file)
    print("\n".join(map(printable, lines)))


def _create(file: Path | None) -> list[str]:
    path, key = (
        file or _saved_path(),
        secrets.token_bytes(32),
    )  # never a passphrase, which could be guessed offline
    write_key(path, key)
    where = "every machine, this one too" if file else "every other machine"
    return [
        f"Wrote key {key_fingerprint(key)} to {path}",
        f"Copy it by a private way, and on {where}, run: fedp2p key import {shlex.quote(path.name)}",
    ]


def _import(file: Path) -> list[str]:
    key, path = read_key(file), _saved_path()
    with suppress(BadInput):
        if read_key(path) == key:
            return [f"Key {key_fingerprint(key)} is saved in {path} already."]
    write_key(path, key)
    return [f"Saved key {key_fingerprint(key)} in {path}. Peers use it from their next start."]


def _saved_path() -> Path:
    private_folder(saved_key_path().parent)
    return saved_key_path()
