"""The federation key as one line of text, with a checksum that catches a bad copy."""

import hashlib
import re
import secrets
from pathlib import Path

from fedp2p.errors import BadInput
from fedp2p.storage.files import write_atomically

FORMAT = 1
MAX_FILE_BYTES = 4096
_FORM = re.compile(r"fedp2p-key-([0-9]{1,6})-(.*)")


def new_key() -> bytes:
    return secrets.token_bytes(32)  # never a passphrase: certificates allow guessing offline


def write_key(path: Path, key: bytes) -> None:
    write_atomically(path, [f"fedp2p-key-{FORMAT}-{_with_checksum(key)}\n".encode()])


def read_key(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_FILE_BYTES).decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise BadInput(
            f"can't read the key file {path}: {error.strerror}; make one with `fedp2p key create`"
        ) from error
    match = _FORM.fullmatch("".join(text.split()).lower())  # mail programs wrap long lines
    if match and int(match[1]) > FORMAT:
        raise BadInput(f"the key file {path} is from a newer fedp2p: upgrade this one")
    key = (
        bytes.fromhex(match[2][:64]) if match and re.fullmatch(r"[0-9a-f]{64}-[0-9a-f]{8}", match[2]) else b""
    )
    if not match or match[2] != _with_checksum(key):
        raise BadInput(f"the key file {path} is damaged, or is no fedp2p key: copy it again, as UTF-8 text")
    return key


def fingerprint(key: bytes) -> str:
    """Safe to show, for comparing two machines' keys."""
    return hashlib.sha256(b"fedp2p fingerprint " + key).hexdigest()[:8]


def _with_checksum(key: bytes) -> str:
    return f"{key.hex()}-{fingerprint(key)}"
