"""Choose the text and label columns: by flag, then by name, then by what they hold.

Where that leaves a doubt, the choice goes on with the likeliest column, so that one message can settle all.
"""

import re
from collections.abc import Collection, Sequence

from fedp2p.config.plan import MAX_LABELS
from fedp2p.data.columns.header import Header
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
from fedp2p.data.formats.table import ListCell, Table
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput, ColumnDoubt

_CLEAR_LEAD = 2.5  # an unnamed text column holds this many times more writing than any other
_LISTED_COLUMNS = 12
_ENOUGH_ROWS = 6  # to see that a column doesn't vary
_COPY_NUMBER = re.compile(r"[ _.#-]*\(?[0-9]{1,3}\)?$")  # as in label_2, or pandas' Labels.1
_STAGE = re.compile(r"(?:status|state)[\W_]category")  # of a ticket, and not what it is about
_TITLES = ("title", "subject", "summary")
_JIRA = frozenset({"summary", "issue key"})


class Columns:
    def __init__(self, table: Table, header: Header) -> None:
        self.header, self._table, self._source = header, table, table.source
        self._profiles: list[Profile] = profile_columns(table.rows[header.start :], len(header.names))
        self._all = list(range(len(header.names)))
        self.warnings = sorted(table.source.warnings)
        self._doubts: dict[str, str] = {}  # by flag
        if header.doubtful:
            self._doubts["--text-column"] = (
                f"{table.place(header.start - 1)} could be a header or a row of data; give --text-column and "
                "--label-column, as names if it is a header and as numbers from 1 if it is not"
            )

    def choose(self, reading: Reading, group: list[int]) -> tuple[list[int], list[int]]:
        """The columns of the text, and those of the labels."""
        label = self._asked(reading.label_column, "--label-column", copies=reading.multi_label)
        if len(label) > 1 and not reading.multi_label:
            raise BadInput("--label-column names several columns; keep one, or add --multi-label")
        text = self.text(reading, label, group)
        label = label or self._labels([*text, *group], several=reading.multi_label)
        if set(text) & set(label):
            raise BadInput("--text-column and --label-column name the same column; change one")
        if set(group) & set(label):
            raise BadInput("--group-column names the label's column; give one that says whose each row is")
        if all(self._is_stock(index, label) for index in text) and not self._source.is_shard:
            text = self.text(reading, label, group)
            self._check_variety(text, label, reading)
        if reading.text_column is None and self.lists_examples(label):
            lists = [index for index in self._all if self.listed_phrases(index)]
            if lists and name_rank(self.name(text[0]), TEXT_NAMES[:1]) != 0:
                self._doubt("text", lists, "each record seems to list the examples of one label")
                text = [max(lists, key=self.listed_phrases)]
        self.settle({"--text-column": text, "--label-column": label})
        return text, label

    def settle(self, chosen: dict[str, list[int]]) -> None:
        """Raises the doubts, if there were any."""
        if self._doubts:
            error = self._error("; ".join(self._doubts.values()))
            error.flags = {flag: self._as_flag(indexes) for flag, indexes in chosen.items()}
            error.quotable = self.header.quotable
            raise error

    def lists_examples(self, label: list[int]) -> bool:
        """Whether each record has a label of its own, as in a chatbot's list of intents."""
        labels = self._profiles[label[0]]
        return self._source.names is not None and len(label) == 1 and labels.different == labels.filled > 1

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

    def text(self, reading: Reading, label: Sequence[int] = (), group: Sequence[int] = ()) -> list[int]:
        if given := self._asked(reading.text_column, "--text-column"):
            return given
        taken = [*label, *group]
        trained = [index for name in reading.trained_columns for index in self._named(name)[:1]]
        if self._fit(trained, reading.trained_columns, taken):
            return trained
        others = [index for index in self._all if index not in taken]
        if _JIRA.issubset(self.header.names):
            found = self._named("summary")[:1] + self._named("description")[:1]
        else:
            found = others if len(self._all) == len(others) == 1 else [self._find_text(others, label)]
        if len(reading.trained_columns) > len(found):
            self.warnings.append(
                f"the model was trained on {len(reading.trained_columns)} columns joined, and only "
                f"{self.mention(found[0])} is read here; to join several, give --text-column A,B"
            )
        return found

    def _labels(self, taken: Collection[int], *, several: bool) -> list[int]:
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
            raise self._error(
                "found one column, and need a text and a label; add a label column (in CSV, set off by a "
                "comma, semicolon, tab or | on every line), or give --label-column a nested field's path"
            )
        if repeating and named and not any(self._profiles[index].filled for index in named):
            self._doubt("label", repeating, f"{self.mention(named[0])} is empty")
            return [self._likeliest(repeating, "label")]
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
        several = len(names) > 1 or (len(indexes) > 1 and names == {""})
        one_tag = (
            len(indexes) == 1
            and all(names)
            and name_rank(self.name(indexes[0]), LABEL_NAMES + TAG_NAMES) is None
        )
        return (several or one_tag) and all(column.flags for column in filled)

    def unused_text(self, used: Collection[int]) -> list[int]:
        rows = max(column.filled for column in self._profiles)
        return [
            index
            for index, column in enumerate(self._profiles)
            if index not in used
            and column.filled > rows / 5
            and not self._is_stock(index, ())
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

    def _asked(self, value: ColumnChoice | None, flag: str, *, copies: bool = False) -> list[int]:
        try:
            return self.given(value, flag, copies=copies)
        except ColumnDoubt as error:
            self._doubts[flag] = str(error)
            return []

    def _one_given(self, name: str, flag: str, copies: bool) -> list[int]:
        matches = self._named(name)
        if len(matches) > 1 and not copies:
            also = ", or add --multi-label" if flag == "--label-column" else ""
            raise self._error(
                f'several columns are named "{name}"; give {flag} a number, counting from 1{also}'
            )
        if matches:
            return matches
        number = column_number(name)
        if number is not None and number - 1 in self._all:
            return [number - 1]
        raise self._error(f'there is no column "{name}"; give {flag} one of: {self.listing(self._all)}')

    def _fit(self, found: list[int], trained: tuple[str, ...], taken: Collection[int]) -> bool:
        """Columns that have only a number may have moved, as when a file to classify lacks the labels."""
        if not found or len(found) < len(trained) or set(found) & set(taken):
            return False
        numbered = [self._profiles[index] for index in found if not self.header.names[index]]
        return not numbered or (len(found) > 1 and all(column.prose for column in numbered))

    def _find_text(self, others: list[int], label: Sequence[int]) -> int:
        others = [index for index in others if self.name(index) not in self._source.label_names]
        ours = self._source.is_shard or self._source.unit == "file"
        written = [index for index in others if ours or not self._profiles[index].coded]
        varied = [index for index in written if not self._is_stock(index, label)]
        if any(self._profiles[index].wordy for index in varied):
            written = [index for index in written if index in varied or self.name(index) in TEXT_NAMES[0]]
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
            cause = "no column seems to hold text, only links, ids, numbers or labels"
            if not others:
                raise self._error(cause)
            self._doubt("text", others, cause)
            return max(
                others, key=lambda index: (self.listed_phrases(index), len(self._profiles[index].example))
            )
        most = max(self._profiles[index].variety for index in written)
        rivals = [index for index in written if self._profiles[index].variety * _CLEAR_LEAD > most]
        return self._only(rivals, "text")

    def _is_stock(self, index: int, label: Sequence[int]) -> bool:
        """Whether it has no more values than the labels do, as a task's or a label's description has."""
        column = self._profiles[index]
        most = max((self._profiles[at].different for at in label if self._profiles[at].repeats), default=1)
        return column.different <= most and column.filled >= max(_ENOUGH_ROWS, 2 * column.different)

    def _check_variety(self, text: list[int], label: list[int], reading: Reading) -> None:
        if reading.only_scored or not all(self._is_stock(index, label) for index in text):
            return
        below = range(self.header.start, len(self._table.rows))
        texts, labels = (len(set(self._table.column(at, below)) - {""}) for at in (text[0], label[0]))
        few = "no more different texts than there are labels" if texts > 1 else "the same text in every row"
        cause = f"{self.mention(text[0])} has {few}"
        meant = reading.text_column or len(self._all) == 2 or self.name(text[0]) in TEXT_NAMES[0]
        if texts <= labels and meant and (texts > 1 or labels == 1):
            self.warnings.append(f"{cause}; check --text-column")
        elif texts <= labels:
            raise self._error(f"{cause}; give --text-column the column that differs from row to row")

    def listed_phrases(self, index: int) -> int:
        """Single words in a list are one text's tokens."""
        cells = self._table.column(index, range(min(len(self._table.rows), MAX_LABELS)))
        return sum(" " in item for cell in cells if isinstance(cell, ListCell) for item in cell.items)

    def _tag_columns(self, indexes: list[int]) -> list[int]:
        """One named column with its numbered copies, or else a column of flags for each tag."""
        stems = {index: _COPY_NUMBER.sub("", self.name(index)) for index in indexes}
        known = (LABEL_NAMES[0], *TAG_NAMES, *LABEL_NAMES[1:])
        ranks = {stem: rank for stem in stems.values() if (rank := name_rank(stem, known)) is not None}
        named = [
            index for index in indexes if stems[index] in ranks and ranks[stems[index]] == min(ranks.values())
        ]
        flags = [index for index in indexes if self._profiles[index].flags]
        if len(flags) > 1 and self.are_flags(flags) and set(named) <= set(flags):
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
        if len(indexes) > 1:
            self._doubt(role, indexes, f"several columns could be the {role}")
        return self._likeliest(indexes, role)

    def _likeliest(self, indexes: list[int], role: str) -> int:
        if role == "text":
            return max(indexes, key=lambda index: self._profiles[index].variety)
        columns = {index: self._profiles[index] for index in indexes}
        return max(
            indexes, key=lambda at: (len(columns[at].values) > 1, not columns[at].coded, columns[at].filled)
        )

    def _doubt(self, role: str, indexes: list[int], cause: str) -> None:
        also = " (or several, as A,B, to join them)" if role == "text" and len(indexes) > 1 else ""
        copies = len({_COPY_NUMBER.sub("", self.header.names[index]) for index in indexes} - {""}) == 1
        if role == "label" and len(indexes) > 1 and (copies or self.are_flags(indexes)):
            also = " (or add --multi-label, to read them all)"
        flag = f"--{role}-column"
        self._doubts.setdefault(flag, f"{cause}; give {flag} one of: {self.listing(indexes)}{also}")

    def _as_flag(self, indexes: list[int]) -> str:
        """By name where that can be, since numbers would make a row of data of a doubtful header."""

        def word(index: int) -> str:
            name, spelt = self.header.names[index], " ".join(self.spelt(index).split())
            unique = name and self.header.names.count(name) == 1 and not column_number(name)
            return spelt if unique and (len(indexes) == 1 or not {",", '"'} & set(spelt)) else str(index + 1)

        return ",".join(map(word, indexes))

    def _error(self, message: str) -> ColumnDoubt:
        error = ColumnDoubt(message)
        error.columns = [(self.spelt(index), self._profiles[index].example) for index in self._all]
        return error
