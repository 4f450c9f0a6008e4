"""Results of frozen work on disk, looked up by a text's tokens. They are as sensitive as the texts.

Each process appends to a file of its own and reads everyone's, so no lock is needed. A record that is
torn, damaged, deleted or never written for lack of room is a miss. Records are read, not mapped: the kernel
caches them either way, and this way they don't count as resident memory.
"""

import hashlib
import os
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fedp2p.learner.cache.index import Index
from fedp2p.learner.encoder.tokens import Tokens

HEADER = struct.Struct("<16sII")  # key, payload bytes, CRC-32 of key and payload
FILE_SPAN = 2**44  # a record's place is its file's number times this, plus its offset


def features_folder(weights_folder: Path | None, config_digest: str) -> Path | None:
    """The same weights give other features under another config. None if no folder can be made."""
    if weights_folder is None:
        return None
    try:
        # Version 0.1.0 kept these with no note of their config, so nothing may read them.
        for stale in weights_folder.glob("*/*.records"):
            stale.unlink(missing_ok=True)
        (folder := weights_folder / config_digest).mkdir(mode=0o700, exist_ok=True)
    except OSError:
        return None
    return folder


class Cache:
    def __init__(self, folder: Path | None, room_bytes: int | None = None, spare_disk_bytes: int = 0) -> None:
        """With no folder, records last as long as this object. It declines those that it has no room for."""
        self.folder = folder
        self.room_bytes = room_bytes
        self._spare_disk_bytes = spare_disk_bytes
        self._places = Index()
        self._files: list[Path | None] = [None]  # by their numbers; None is our own
        self._starts: dict[Path, int] = {}  # the place of each one's first record
        self._scanned: dict[Path, int] = {}
        self._own: int | None = None
        self._own_path: Path | None = None
        self._own_bytes = 0
        if folder is not None:
            with suppress(OSError):
                folder.mkdir(mode=0o700, exist_ok=True)

    def refresh(self) -> None:
        """Learn of the records that other processes have written."""
        for path in sorted(self.folder.glob("*.records")) if self.folder else ():
            if path != self._own_path:
                with suppress(OSError):
                    self._scan(path)

    def __contains__(self, key: bytes) -> bool:
        return key in self._places

    def get(self, tokens: Tokens) -> bytes | None:
        if (place := self._places.get(key := key_of(tokens))) is None:
            return None
        with suppress(OSError, struct.error):
            if (payload := self._read(key, self._files[place // FILE_SPAN], place % FILE_SPAN)) is not None:
                return payload
        self._places.forget(key)
        return None

    def put(self, tokens: Tokens, payload: bytes) -> None:
        with suppress(OSError):
            self._append(key_of(tokens), payload)

    def _append(self, key: bytes, payload: bytes) -> None:
        if key in self._places or not self._has_room(len(payload)):
            return
        if self._own is None:
            self._own = self._create()
        record = HEADER.pack(key, len(payload), zlib.crc32(payload, zlib.crc32(key))) + payload
        if os.pwrite(self._own, record, self._own_bytes) == len(record):
            self._places.put(key, self._own_bytes)
            self._own_bytes += len(record)
            self.room_bytes = self.room_bytes and self.room_bytes - len(record)

    def __del__(self) -> None:
        if self._own is not None:
            os.close(self._own)

    def _create(self) -> int:
        descriptor, name = tempfile.mkstemp(".records", dir=self.folder)  # readable by its owner alone
        self._own_path = Path(name)
        if self.folder is None:
            self._own_path.unlink()
        return descriptor

    def _has_room(self, size: int) -> bool:
        if self.room_bytes is not None and HEADER.size + size > self.room_bytes:
            return False
        return shutil.disk_usage(self.folder or tempfile.gettempdir()).free > self._spare_disk_bytes

    def _scan(self, path: Path) -> None:
        if path not in self._scanned:
            self._starts[path] = len(self._files) * FILE_SPAN
            self._files.append(path)
        for key, offset, size in records_in(path, self._scanned.setdefault(path, 0)):
            if key not in self._places:
                self._places.put(key, self._starts[path] + offset)
            self._scanned[path] = offset + HEADER.size + size

    def _read(self, key: bytes, path: Path | None, offset: int) -> bytes | None:
        if path is None:
            return None if self._own is None else _read_record(self._own, key, offset)
        with path.open("rb", buffering=0) as stream:
            return _read_record(stream.fileno(), key, offset)


def records_in(path: Path, offset: int = 0) -> Iterator[tuple[bytes, int, int]]:
    """The key, offset and payload size of each whole record."""
    end = path.stat().st_size
    if offset + HEADER.size > end:
        return
    with path.open("rb", buffering=0) as stream:
        while len(header := os.pread(stream.fileno(), HEADER.size, offset)) == HEADER.size:
            key, size, _ = HEADER.unpack(header)
            if size == 0 or offset + HEADER.size + size > end:
                return
            yield key, offset, size
            offset += HEADER.size + size


def key_of(tokens: Tokens) -> bytes:
    return hashlib.blake2b(tokens.tobytes(), digest_size=16).digest()


def _read_record(descriptor: int, key: bytes, offset: int) -> bytes | None:
    found, size, checksum = HEADER.unpack(os.pread(descriptor, HEADER.size, offset))
    if found != key:
        return None
    payload = os.pread(descriptor, size, offset + HEADER.size)
    return payload if zlib.crc32(payload, zlib.crc32(key)) == checksum else None
