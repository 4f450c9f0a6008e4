"""A file's texts and spans as it gives them, before any offset is trusted."""

from dataclasses import dataclass
from typing import NamedTuple


class GivenSpan(NamedTuple):
    start: int
    end: int
    label: str
    quote: str | None = None  # its text, if the file repeats that


@dataclass(slots=True)
class Document:
    position: int  # as the user's editor shows it
    text: str
    spans: list[GivenSpan]
    dropped: str = ""  # why it is not trained on, if so
    from_python: bool = False  # then its offsets count code points, unless they show otherwise
    group: str = ""
    kept: tuple[str, ...] = ()


@dataclass(frozen=True)
class Corpus:
    documents: list[Document]
    text_column: str
    label_column: str
    unit: str = "line"  # of the positions
    has_offsets: bool = True  # false if they were worked out from tokens
    kept_names: tuple[str, ...] = ()

    def place(self, document: Document) -> str:
        return f"{self.unit} {document.position}"
