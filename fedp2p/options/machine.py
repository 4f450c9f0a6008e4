"""The options that say what a command computes on, and who may ask its model over HTTP."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from fedp2p.config.option import flag
from fedp2p.decoding import decoded
from fedp2p.errors import BadInput
from fedp2p.options.table import converted, items, options_of, text

TOKEN_VARIABLE = "FEDP2P_TOKEN"
MAX_TOKEN_CHARS = 4096

SmallCount = Annotated[int, Meta(ge=1, le=1024)]


@dataclass(frozen=True)
class MachineOptions:
    device: Annotated[str | None, flag("cpu, cuda or cuda:N (default: the best available)", "DEVICE")] = None
    threads: Annotated[SmallCount | None, flag("default: the cores, shared among peers here")] = None


@dataclass(frozen=True)
class AccessOptions:
    token_file: Annotated[
        Path | None, flag(f"holds a token that callers must send (default: any in {TOKEN_VARIABLE})", "FILE")
    ] = None
    allow_host: Annotated[tuple[str, ...], flag("a DNS name that callers use", repeats=True)] = ()


def _device(value: object, _: Path) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", device := text(value)):
        raise ValueError("use cpu, cuda or cuda:N")
    return device


def _hosts(value: object, _: Path) -> tuple[str, ...]:
    names = [name for listing in converted(value, tuple[str, ...]) for name in items(listing)]
    if not all(re.fullmatch(r"[A-Za-z0-9_.-]+(:[0-9]+)?", name) for name in names):
        raise ValueError("it is no host name, such as tickets.example.org")
    return tuple(name.partition(":")[0] for name in names)


MACHINE = options_of(MachineOptions, device=_device)
ACCESS = options_of(AccessOptions, allow_host=_hosts)


def read_token(path: Path | None) -> str | None:
    """A token is never a flag's value, which other users of the machine could read."""
    token = os.environ.get(TOKEN_VARIABLE)
    if path:
        try:
            with path.open("rb") as file:
                token = decoded(file.read(4 * MAX_TOKEN_CHARS), errors="replace")
        except OSError as error:
            raise BadInput(f"can't read --token-file {path}: {error.strerror}") from None
    if token is not None and not re.fullmatch(rf"[!-~]{{1,{MAX_TOKEN_CHARS}}}", token := token.strip()):
        raise BadInput(
            f"{path or TOKEN_VARIABLE} must hold one token, in ASCII and without spaces, "
            "such as `openssl rand -hex 16` prints"
        )
    return token
