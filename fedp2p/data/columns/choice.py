"""Choose the text and label columns: by flag, then by name, then by what they hold."""

import re
from collections.abc import Collection, Sequence

from fedp2p.data.columns.header import Header
from fedp2p.data.columns.label_checks import is_sentence
from fedp2p.data.columns.names import (
    ID_NAMES,
    LABEL_NAMES,
    TAG_NAMES,
    TEXT_NAMES,
    ColumnChoice,
    column_name,
    column_number,
    listed_columns,
    name_rank,
    names_classes,
)
from fedp2p.data.columns.profile import Profile, profile_columns
from fedp2p.data.formats.table import Table
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput

_CLEAR_LEAD = 2.5  # an unnamed text column holds this many times more writing than any other
_LISTED_COLUMNS = 12
_COPY_NUMBER = re.compile(r"[ _.#-]*\(?[0-9]{1,3}\)?$")  # as in label_2, or pandas' Labels.1
_STAGE = re.compile(r"(?:status|state)[\W_]category")  # of a ticket, and not what it is about
_TITLES = ("title", "subject", "summary")
_JIRA = frozenset({"summary", "issue key"})


class Columns:
    def __init__(self, table: Table, header: Header) -> None:
        self.header, self._source = header, table.source
        self._profiles: list[Profile] = profile_columns(table.rows[header.start :], len(header.names))
        self._all = list(range(len(header.names)))
        self.warnings: list[str] = []

    def name(self, index: int) -> str:
        return self.header.names[index] or f"column {index + 1}"

    def spelt(self, index: int) -> str:
        return self.header.spelt[index] if self.header.names[index] else self.name(index)

    def mention(self, index: int) -> str:
        """The column as an error may show it."""
        name = self.header.names[index]
        return f'column "{name[:40]}"' if name and self.header.quotable else f"column {index + 1}"

    def given(self, value: ColumnChoice | None, flag: str, *, copies: bool = False) -> list[int]:
        """A column that is really named `A,B` wins. With `copies`, a name stands for all that have it."""
        if value is None:
            return []
        names = [value] if isinstance(value, str) and self._named(value) else listed_columns(value)
        return list(dict.fromkeys(index for name in names for index in self._one_given(name, flag, copies)))

    def group(self, reading: Reading) -> list[int]:
        if reading.only_scored:
            return self._named(reading.group_column or "")[:1]
        if len(given := self.given(reading.group_column, "--group-column")) > 1:
            raise BadInput("--group-column names several columns; keep one")
        return given

    def text(self, reading: Reading, taken: Collection[int] = ()) -> list[int]:
        if given := self.given(reading.text_column, "--text-column"):
            return given
        trained = [index for name in reading.trained_columns for index in self._named(name)[:1]]
        if self._fit(trained, reading.trained_columns, taken):
            return trained
        others = [index for index in self._all if index not in taken]
        if _JIRA.issubset(self.header.names):
            found = self._named("summary")[:1] + self._named("description")[:1]
        else:
            found = others if len(self._all) == len(others) == 1 else [self._find_text(others)]
        if len(reading.trained_columns) > len(found):
            self.warnings.append(
                f"the model was trained on {len(reading.trained_columns)} columns joined, and only "
                f"{self.mention(found[0])} is read here; to join several, give --text-column A,B"
            )
        return found

    def labels(self, taken: Collection[int], *, several: bool) -> list[int]:
        others = [index for index in self._all if index not in taken]
        if annotated := [index for index in others if self.name(index) in self._source.label_names]:
            return annotated if several else [self._only(annotated, "label")]
        filled = [index for index in others if self._profiles[index].filled]
        repeating = [index for index in filled if self._profiles[index].repeats]
        if _JIRA.issubset(self.header.names):  # its type, priority, components and labels are all plausible
            return [self._only(repeating or others, "label")]
        candidates = [index for index in others if not _STAGE.fullmatch(self.name(index))]
        if several and (tags := self._tag_columns(candidates)):
            return tags
        named = self._best_named(candidates, LABEL_NAMES)
        if not named and not filled:
            raise BadInput(
                "found one column, and need a text and a label; add a label column (in CSV, set off by a "
                "comma, semicolon, tab or | on every line), or give --label-column a nested field's path"
            )
        if named and self._is_nested(named[0]) and not any(map(self._is_nested, taken)):
            named += [index for index in repeating if not self._is_nested(index)]
        label = self._only(named or repeating or filled, "label")
        if name_rank(self.name(label), LABEL_NAMES[:1]) is None:
            self._warn_of_rivals(label, repeating)
        return [label]

    def are_flags(self, indexes: Sequence[int]) -> bool:
        """Whether each column stands for one tag, which its header names."""
        names = {self.header.names[index] for index in indexes}
        filled = [self._profiles[index] for index in indexes if self._profiles[index].filled]
        stems = {_COPY_NUMBER.sub("", name) for name in names}
        return (
            len(stems) > 1
            and all(name and (self.header.quotable or not is_sentence(name)) for name in names)
            and all(column.flags for column in filled)
        )

    def unused_text(self, used: Collection[int]) -> list[int]:
        rows = max(column.filled for column in self._profiles)
        return [
            index
            for index, column in enumerate(self._profiles)
            if index not in used
            and column.filled > rows / 5
            and (column.prose or (self.name(index) in _TITLES and not column.coded))
            and not (self._source.unit == "file" or names_classes(self.name(index)))
        ]

    def is_meant_for_labels(self, index: int, *, given: bool) -> bool:
        """Whether its name or the user says so, and not just that its values repeat."""
        name = _COPY_NUMBER.sub("", self.name(index))
        if names_classes(name) or self.name(index) in self._source.label_names:
            return True
        return given and name_rank(name, TEXT_NAMES + ID_NAMES) is None

    def prose_besides(self, text: Collection[int]) -> bool:
        return any(
            index not in text and column.filled and not (column.coded or column.repeats)
            for index, column in enumerate(self._profiles)
        )

    def listing(self, indexes: Sequence[int], between: str = ", ") -> str:
        names = self.header.names
        shown = [
            names[index][:40]
            if self.header.quotable and names[index] and names.count(names[index]) == 1
            else str(index + 1)
            for index in indexes[:_LISTED_COLUMNS]
        ]
        return between.join(shown) + (", ..." if len(indexes) > _LISTED_COLUMNS else "")

    def _named(self, name: str) -> list[int]:
        wanted = column_name(name)
        return [index for index in self._all if self.name(index) == wanted]

    def _one_given(self, name: str, flag: str, copies: bool) -> list[int]:
        matches = self._named(name)
        if len(matches) > 1 and not copies:
            also = ", or add --multi-label" if flag == "--label-column" else ""
            raise BadInput(f'several columns are named "{name}"; give {flag} a number, counting from 1{also}')
        if matches:
            return matches
        number = column_number(name)
        if number is not None and number - 1 in self._all:
            return [number - 1]
        raise BadInput(f'there is no column "{name}"; give {flag} one of: {self.listing(self._all)}')

    def _fit(self, found: list[int], trained: tuple[str, ...], taken: Collection[int]) -> bool:
        """Columns that have only a number may have moved, as when a file to classify lacks the labels."""
        if not found or len(found) < len(trained) or set(found) & set(taken):
            return False
        numbered = [self._profiles[index] for index in found if not self.header.names[index]]
        return not numbered or (len(found) > 1 and all(column.prose for column in numbered))

    def _find_text(self, others: list[int]) -> int:
        others = [index for index in others if self.name(index) not in self._source.label_names]
        ours = self._source.is_shard or self._source.unit == "file"
        written = [index for index in others if ours or not self._profiles[index].coded]
        # An empty column is the text only if it is plainly called so, or if nothing else could be.
        has_prose = any(self._profiles[index].prose for index in written)
        named = self._best_named(written, TEXT_NAMES[:1] if has_prose else TEXT_NAMES)
        written = [index for index in written if self._profiles[index].filled]
        if named := self._best_named(written, TEXT_NAMES) or named:
            return self._only(named, "text")
        not_text = LABEL_NAMES + TAG_NAMES + ID_NAMES
        written = [index for index in written if name_rank(self.name(index), not_text) is None]
        if len(written) < len(others):  # beside ids or links, what is left may be just the labels
            written = [index for index in written if not self._looks_like_labels(index)]
        if not written:
            raise BadInput(
                "no column seems to hold text, only links, ids, numbers or labels; "
                f"if one does, give --text-column one of: {self.listing(others)}"
            )
        most = max(self._profiles[index].variety for index in written)
        rivals = [index for index in written if self._profiles[index].variety * _CLEAR_LEAD > most]
        return self._only(rivals, "text")

    def _tag_columns(self, indexes: list[int]) -> list[int]:
        """One named column with its numbered copies, or else a column of flags for each tag."""
        stems = {index: _COPY_NUMBER.sub("", self.name(index)) for index in indexes}
        known = (LABEL_NAMES[0], *TAG_NAMES, *LABEL_NAMES[1:])
        ranks = {stem: rank for stem in stems.values() if (rank := name_rank(stem, known)) is not None}
        named = [
            index for index in indexes if stems[index] in ranks and ranks[stems[index]] == min(ranks.values())
        ]
        flags = [index for index in indexes if self._profiles[index].flags]
        if self.are_flags(flags) and set(named) <= set(flags):
            return flags
        return named if len({stems[index] for index in named}) == 1 else []

    def _warn_of_rivals(self, label: int, repeating: list[int]) -> None:
        known = (*LABEL_NAMES, frozenset({"type"}))
        rivals = [
            index for index in repeating if index != label and name_rank(self.name(index), known) is not None
        ]
        if rivals:
            self.warnings.append(
                f"{self.mention(label)} is read as the label, and {self.mention(rivals[0])} could be it too; "
                "settle it with --label-column"
            )

    def _is_nested(self, index: int) -> bool:
        return self._source.names is not None and "." in self.name(index)

    def _looks_like_labels(self, index: int) -> bool:
        column = self._profiles[index]
        return column.repeats and all(len(value.split()) <= 2 for value in column.values)

    def _best_named(self, indexes: list[int], known: tuple[frozenset[str], ...]) -> list[int]:
        ranks = {index: rank for index in indexes if (rank := name_rank(self.name(index), known)) is not None}
        best = min(ranks.values(), default=None)
        return [index for index, rank in ranks.items() if rank == best]

    def _only(self, indexes: list[int], role: str) -> int:
        if len(indexes) == 1:
            return indexes[0]
        also = " (or several, as A,B, to join them)" if role == "text" else ""
        copies = len({_COPY_NUMBER.sub("", self.header.names[index]) for index in indexes} - {""}) == 1
        if role == "label" and (copies or self.are_flags(indexes)):
            also = " (or add --multi-label, to read them all)"
        raise BadInput(
            f"several columns could be the {role}; give --{role}-column one of: {self.listing(indexes)}{also}"
        )
