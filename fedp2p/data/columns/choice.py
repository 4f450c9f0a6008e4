"""Choose the text and label columns: by flag, then by name, then by what they hold."""

import re

from fedp2p.data.columns.header import Header
from fedp2p.data.columns.names import ID_NAMES, LABEL_NAMES, TEXT_NAMES, column_name, name_rank, names_classes
from fedp2p.data.columns.profile import Profile, profile_columns
from fedp2p.data.formats.table import Table
from fedp2p.errors import BadInput

_CLEAR_LEAD = 2.5  # an unnamed text column holds this many times more writing than any other
_LISTED_COLUMNS = 12
_NUMBER = re.compile(r"(?:column )?([0-9]{1,6})")


def column_number(flag_value: str | None) -> int | None:
    match = _NUMBER.fullmatch(column_name(flag_value or ""))
    return int(match[1]) if match else None


class Columns:
    def __init__(self, table: Table, header: Header) -> None:
        self._header = header
        self._is_shard = table.is_shard
        self._profiles: list[Profile] = profile_columns(table.rows[header.start :], len(header.names))

    def name(self, index: int) -> str:
        return self._header.names[index] or f"column {index + 1}"

    def mention(self, index: int) -> str:
        """The column as an error may show it."""
        name = self._header.names[index]
        return f'column "{name[:40]}"' if name and self._header.quotable else f"column {index + 1}"

    def given(self, value: str | None, flag: str) -> int | None:
        if value is None:
            return None
        everything = list(range(len(self._header.names)))
        matches = [index for index in everything if self.name(index) == column_name(value)]
        if len(matches) > 1:
            raise BadInput(f'several columns are named "{value}"; give {flag} a number, counting from 1')
        if matches:
            return matches[0]
        number = column_number(value)
        if number is not None and number - 1 in everything:
            return number - 1
        raise BadInput(f'there is no column "{value}"; give {flag} one of: {self._list(everything)}')

    def find_text(self, *, taken: int | None) -> int:
        others = [index for index in range(len(self._profiles)) if index != taken]
        written = [index for index in others if self._is_shard or not self._profiles[index].coded]
        if named := self._best_named(written, TEXT_NAMES):
            return self._only(named, "text", "--text-column")
        written = [index for index in written if self._profiles[index].filled]
        written = [index for index in written if name_rank(self.name(index), LABEL_NAMES + ID_NAMES) is None]
        if len(written) < len(others):  # beside ids or links, what is left may be just the labels
            written = [index for index in written if not self._looks_like_labels(index)]
        if not written:
            raise BadInput(
                "no column seems to hold text, only links, ids, numbers or labels; "
                f"if one does, give --text-column one of: {self._list(others)}"
            )
        most = max(self._profiles[index].variety for index in written)
        rivals = [index for index in written if self._profiles[index].variety * _CLEAR_LEAD > most]
        return self._only(rivals, "text", "--text-column")

    def find_label(self, *, taken: int) -> int:
        others = [index for index in range(len(self._profiles)) if index != taken]
        if named := self._best_named(others, LABEL_NAMES):
            return self._only(named, "label", "--label-column")
        filled = [index for index in others if self._profiles[index].filled]
        if not filled:
            raise BadInput(
                "found one column, and need a text and a label; "
                "add a label column (in CSV, set off by a comma, semicolon, tab or | on every line)"
            )
        repeating = [index for index in filled if self._profiles[index].repeats]
        return self._only(repeating or filled, "label", "--label-column")

    def is_meant_for_labels(self, index: int, *, given: bool) -> bool:
        """Whether its name or the user says so, and not just that its values repeat."""
        name = self.name(index)
        return names_classes(name) or (given and name_rank(name, TEXT_NAMES + ID_NAMES) is None)

    def prose_besides(self, text: int) -> bool:
        return any(
            index != text and column.filled and not (column.coded or column.repeats)
            for index, column in enumerate(self._profiles)
        )

    def _looks_like_labels(self, index: int) -> bool:
        column = self._profiles[index]
        return column.repeats and all(len(value.split()) <= 2 for value in column.values)

    def _best_named(self, indexes: list[int], known: tuple[frozenset[str], ...]) -> list[int]:
        ranks = {index: rank for index in indexes if (rank := name_rank(self.name(index), known)) is not None}
        best = min(ranks.values(), default=None)
        return [index for index, rank in ranks.items() if rank == best]

    def _only(self, indexes: list[int], role: str, flag: str) -> int:
        if len(indexes) > 1:
            raise BadInput(f"several columns could be the {role}; give {flag} one of: {self._list(indexes)}")
        return indexes[0]

    def _list(self, indexes: list[int]) -> str:
        names = self._header.names
        shown = [
            names[index][:40]
            if self._header.quotable and names[index] and names.count(names[index]) == 1
            else str(index + 1)
            for index in indexes[:_LISTED_COLUMNS]
        ]
        return ", ".join(shown) + (", ..." if len(indexes) > _LISTED_COLUMNS else "")
