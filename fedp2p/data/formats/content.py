"""A file's bytes, unpacked, and its text."""

import bz2
import codecs
import gzip
import io
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, Any, cast

from fedp2p.data.formats import limits
from fedp2p.decoding import encoding_of, well_formed
from fedp2p.errors import BadInput

_HEAD_BYTES = 512
_PIECE_CHARS = 2**16
_Opener = Callable[[], IO[bytes]]
# A mark is left where decoding fails, so that the message can give the line.
_MARKING, _UNDECODED = "fedp2p-mark", "\udfff"
codecs.register_error(_MARKING, lambda error: (_UNDECODED, cast(UnicodeDecodeError, error).end))


class Content:
    """Unless `streamed`, it is held in memory, within the size limits."""

    def __init__(self, path: Path, encoding: str | None, closing: ExitStack, *, streamed: bool) -> None:
        self.name, self.streamed, self._encoding = PurePath(path.name), streamed, encoding
        self._held: bytes | None = None
        self._open: _Opener = lambda: path.open("rb")
        with explaining_errors():
            if not streamed:
                limits.check_bytes(path.stat().st_size)
                self._hold()
            elif not path.is_file():  # a pipe can be read only once
                copy = Path(closing.enter_context(tempfile.TemporaryDirectory())) / "piped"
                with self._open() as pipe, copy.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
                self._open = lambda: copy.open("rb")
            self.head = self._read(_HEAD_BYTES)
            self._packed = self._unpack(closing)
            if self._packed:
                self._held, self.head = None, self._read(_HEAD_BYTES)
                if not streamed:
                    self._hold()

    def whole(self) -> bytes:
        with explaining_errors():
            return self._hold() if self._held is None else self._held

    def seekable(self) -> IO[bytes]:
        return io.BytesIO(self.whole()) if self._packed else self._open()

    def check_counts(self, separator: str) -> None:
        """Refuses far too many rows or cells before any is parsed."""
        if self._held is not None:
            limits.check_shape(self._held.count(b"\n") or self._held.count(b"\r"), 1)
            limits.check_cells(self._held.count(separator.encode()))

    def pieces(self, chars: int) -> Iterator[str]:
        with explaining_errors(), self._open() as stream:
            yield from decoded_pieces(stream, self.head, self._encoding, chars)

    def lines(self) -> Iterator[str]:
        """With their line breaks."""
        return chain.from_iterable(io.StringIO(block, newline="") for block in self._blocks())

    def _blocks(self) -> Iterator[str]:
        """Of whole lines."""
        begun: list[str] = []
        for piece in self.pieces(_PIECE_CHARS):
            if end := max(piece.rfind("\n"), piece.rfind("\r", 0, -1)) + 1:
                yield "".join([*begun, piece[:end]])
                begun.clear()
            limits.check_bytes(len(begun) * _PIECE_CHARS)
            begun.append(piece[end:])
        yield "".join(begun)

    def _read(self, size: int) -> bytes:
        with self._open() as stream:
            return stream.read(size)

    def _hold(self) -> bytes:
        self._held = held = self._read(limits.MAX_BYTES + 1)
        limits.check_bytes(len(held))
        self._open = lambda: io.BytesIO(held)
        return held

    def _unpack(self, closing: ExitStack) -> bool:
        packed = self._open
        if self.head.startswith(b"PK\x03\x04"):
            archive = closing.enter_context(zipfile.ZipFile(closing.enter_context(packed())))
            if "xl/workbook.xml" in archive.namelist():
                return False
            member = _only_member(archive)
            self.name, self._open = PurePath(member), lambda: archive.open(member)
            return True
        for magic, unpack in _COMPRESSORS.items():
            if self.head.startswith(magic):
                self.name = PurePath(self.name.stem)
                self._open = lambda: unpack(closing.enter_context(packed()))  # noqa: B023 (the loop ends here)
                return True
        return False


def decoded_pieces(
    stream: IO[bytes], head: bytes, encoding: str | None, chars: int = _PIECE_CHARS
) -> Iterator[str]:
    name = encoding_of(head, encoding)
    text, line = io.TextIOWrapper(stream, name, _MARKING, newline=""), 1
    try:
        while piece := text.read(chars):
            if "\0" in piece or _UNDECODED in piece:
                at = min(place for mark in ("\0", _UNDECODED) if (place := piece.find(mark)) >= 0)
                line += piece.count("\n", 0, at)
                if piece[at] == _UNDECODED:
                    raise UnicodeError
                raise BadInput(f"line {line} holds a NUL byte, so the file is damaged or is not text")
            yield well_formed(piece)  # UTF-7, for one, can spell half a pair
            line += piece.count("\n")
    except UnicodeError:
        raise BadInput(
            f"line {line} is not in the {name.removesuffix('-sig').upper()} encoding; name the file's with "
            "--encoding (Excel's plain CSV usually needs --encoding windows-1252), or save it as UTF-8"
        ) from None


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise BadInput("no such file; check the path") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if isinstance(error, OSError) and error.errno:
            raise BadInput(f"can't be read ({error.strerror}); check the path and its permissions") from None
        raise BadInput("the file is damaged or cut short; copy or export it again") from None


def _only_member(archive: zipfile.ZipFile) -> str:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePath(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        raise BadInput(
            f"this archive holds {len(members):,} files and is not an xlsx workbook; "
            "unpack it and name one, or save it as xlsx or as CSV"
        )
    try:
        archive.open(members[0]).close()
    except RuntimeError:
        raise BadInput("this archive has a password or an unusual compression; unpack it first") from None
    return members[0].filename


def _open_zstandard(stream: IO[bytes]) -> Any:
    import pyarrow as pa  # slow to import, and most files are plain

    return io.BufferedReader(pa.CompressedInputStream(stream, "zstd"))


_COMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": _open_zstandard,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
