"""The federation key as one line of text, with a checksum that catches a bad copy."""

import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from fedp2p.decoding import decoded
from fedp2p.errors import BadInput, Failure
from fedp2p.network.admission.ways import key_fingerprint
from fedp2p.storage.files import locked, private_folder, write_new
from fedp2p.storage.places import state_home

Key = Annotated[bytes, Meta(min_length=32, max_length=32)]
FORMAT = 1
MAX_FILE_BYTES = 8192
_HEADER = re.compile(r"fedp2p-key-([0-9]{1,6})-")
_FORM = re.compile(r"fedp2p-key-1-([0-9a-f]{64})-([0-9a-f]{8})")


def write_key(path: Path, key: bytes) -> None:
    try:
        write_new(path, [f"fedp2p-key-{FORMAT}-{key.hex()}-{key_fingerprint(key)}\n".encode()])
    except FileExistsError as error:
        raise BadInput(f"{path} exists, and a lost key can't be made again: move it away first") from error
    except FileNotFoundError as error:
        raise BadInput(f"there is no folder {path.parent}: create it, or name another file") from error
    except OSError as error:
        raise Failure(f"can't write {path}: {error.strerror}; free some space or fix its folder") from error


def read_key(path: Path) -> bytes:
    try:
        line = read_pasted(path)
    except OSError as error:
        raise BadInput(
            f"can't read the key file {path}: {error.strerror}; "
            "copy the federation's key there, or make one with `fedp2p key create`"
        ) from error
    if (header := _HEADER.match(line)) and int(header[1]) > FORMAT:
        raise BadInput(f"the key file {path} is from a newer fedp2p: upgrade this one")
    match = _FORM.fullmatch(line)
    if not match or key_fingerprint(key := bytes.fromhex(match[1])) != match[2]:
        raise BadInput(f"the key file {path} is damaged, or is no fedp2p key: copy it again, as plain text")
    return key


def read_pasted(path: Path) -> str:
    """A file that holds one word, such as a key or an invitation. Raises `OSError`."""
    with path.open("rb") as file:
        text = decoded(file.read(MAX_FILE_BYTES), errors="replace")
    return "".join(text.split()).lower()  # mail programs wrap long lines


def home_key() -> bytes | None:
    """By which the peers that share this user's home folder know each other. None if it can't be had."""
    with suppress(Failure), locked(private_folder(state_home()) / "home.lock"):
        if not (path := state_home() / "home.key").exists():
            write_key(path, secrets.token_bytes(32))
        return read_key(path)
    return None
