"""Flags that say who may ask a model over HTTP."""

import os
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedp2p.errors import BadInput

TOKEN_VARIABLE = "FEDP2P_TOKEN"
MAX_TOKEN_CHARS = 4096


def add_access_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("who may ask the model")
    group.add_argument(
        "--token-file",
        type=Path,
        metavar="FILE",
        help=f"holds a token that callers must send (default: the one in {TOKEN_VARIABLE}, or none)",
    )
    group.add_argument(
        "--allow-host", action="append", metavar="NAME", help="a DNS name that callers use; repeatable"
    )


def token_from(arguments: Namespace) -> str | None:
    """A token is never a flag's value, which other users of the machine could read."""
    path: Path | None = arguments.token_file
    if path is None and TOKEN_VARIABLE not in os.environ:
        return None
    try:
        token = os.environ[TOKEN_VARIABLE].strip() if path is None else _read(path)
    except OSError as error:
        raise BadInput(f"can't read --token-file {path}: {error.strerror}") from None
    if not re.fullmatch(rf"[!-~]{{1,{MAX_TOKEN_CHARS}}}", token):
        raise BadInput(
            f"{path or TOKEN_VARIABLE} must hold one token, in ASCII and without spaces, "
            "such as `openssl rand -hex 16` prints"
        )
    return token


def allowed_hosts_from(arguments: Namespace) -> tuple[str, ...]:
    names = [name.strip() for given in arguments.allow_host or () for name in given.split(",")]
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9_.-]+(:[0-9]+)?", name):
            raise BadInput(f"--allow-host {name!r} is no host name: give one such as tickets.example.org")
    return tuple(name.partition(":")[0] for name in names)


def _read(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(2 * MAX_TOKEN_CHARS).strip()
