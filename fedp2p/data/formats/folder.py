"""A folder for each label, with a file for each text."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from fedp2p.data.formats import limits
from fedp2p.data.formats.content import decoded_pieces, explaining_errors
from fedp2p.data.formats.table import Record, Source, cell_text
from fedp2p.data.markup import is_mail, mail_as_text
from fedp2p.data.opening import naming
from fedp2p.errors import BadInput

MAILBOX = "a mailbox; split each label's into a folder of messages, as with `git mailsplit -oFOLDER FILE`"
MAILBOX_LINE = rb"From \S++ .{,40}\d\d:\d\d.{,40}\n[\w-]++: "  # begins each of its messages
_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".eml", ".mbox", ".html", ".htm")
_NOT_TEXT = "not a text file"


def read_folder(folder: Path, encoding: str | None, *, streamed: bool) -> Source:
    """Texts to classify need no label, and so may lie in the folder itself."""
    with explaining_errors():
        entries = _visible(folder)
        labels = [entry for entry in entries if entry.is_dir()]
        files = [file for label in labels for file in _visible(label)] if labels or not streamed else entries
        if deeper := next((file for file in files if file.is_dir()), None):
            raise BadInput(f"{deeper.parent} holds more folders; name the folder that has one for each label")
        texts = list(filter(_is_text, files))
        if not texts:
            raise BadInput(
                "this folder has no folder of .txt, .eml or .html files for each label; name a file in it"
            )
        if not streamed:
            limits.check_shape(len(files), 3)
            limits.check_bytes(sum(file.stat().st_size for file in texts))

    def records() -> Iterator[Record]:
        for number, file in enumerate(texts if streamed else files, 1):
            name, usable = file.relative_to(folder), _is_text(file)
            cells = (_text(file, name, encoding) if usable else "", name.parent.name, name.as_posix())
            yield number, tuple(map(cell_text, cells)), "" if usable else _NOT_TEXT

    return Source(records, "file", ("text", "label", "file"))


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))


def _is_text(file: Path) -> bool:
    suffix = file.suffix.lower()
    # Mail and news archives number their files, as in 0042.7c53336b37003a92.
    return file.is_file() and (suffix in _TEXT_SUFFIXES or suffix[1:].isdigit() or len(suffix) > 8)


def _text(file: Path, name: Path, encoding: str | None) -> str:
    with naming(name), explaining_errors():
        limits.check_bytes(file.stat().st_size)
        content = file.read_bytes()
        if re.match(MAILBOX_LINE, content) and re.search(rb"\n" + MAILBOX_LINE, content):
            raise BadInput(f"the file is {MAILBOX}")
        try:
            return "".join(decoded_pieces(io.BytesIO(content), content[:4], encoding))
        except BadInput:
            if not is_mail(content.decode("latin-1")):
                raise
            return mail_as_text(content)  # a message names its own encodings
