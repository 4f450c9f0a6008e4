"""From a table's label cells to each row's labels: renamed, chosen and checked."""

from collections import Counter
from collections.abc import Sequence

from fedp2p.config.plan import FEW_LABELS, MAX_LABEL_CHARS
from fedp2p.data.columns import row_checks
from fedp2p.data.columns.choice import Columns
from fedp2p.data.columns.label_checks import check_label_column, check_many_labels
from fedp2p.data.columns.profile import SET_FLAGS, UNKNOWN_FLAG, UNSET_FLAGS
from fedp2p.data.columns.tags import TagCell, comparable, rows_that_join_labels, split_cells, unsplit_cells
from fedp2p.data.dataset import EVERY_TAG, join_tags, split_tags
from fedp2p.data.formats.table import Row, Table
from fedp2p.data.labels import canonical_label, may_be_missing, missing_markers
from fedp2p.data.options import Reading
from fedp2p.data.spelling import as_spelt_in
from fedp2p.data.votes import NO_LABEL, NOT_LISTED
from fedp2p.errors import BadInput

_FEW_TAGS = 4  # among more, "yes" and "no" may be real ones
_UNKNOWN = "nan"  # counts as a missing label


class Labelling:
    """For each row, its entry for `Dataset.labels` is in `entries`, and why it is dropped in `reasons`."""

    def __init__(
        self, table: Table, rows: Sequence[int], columns: Columns, chosen: Sequence[int], reading: Reading
    ) -> None:
        self._table, self._columns, self._chosen, self._reading = table, columns, chosen, reading
        self._map = {canonical_label(old): canonical_label(new) for old, new in reading.label_map.items()}
        self._listed = None if reading.labels is None else set(map(canonical_label, reading.labels))
        by_column = [table.column(at, rows) for at in chosen]
        may_hold_lists = table.source.separator is None
        row_cells = list(
            zip(*(map(comparable, one) if may_hold_lists else one for one in by_column), strict=True)
        )
        tags = self._tags(set(row_cells))
        self._doubled = any(len(set(row)) < len(row) for row in tags.values()) and len(chosen) > 2
        self.found = {tag for row in tags.values() for tag in row}  # before they are renamed
        self._rename_class_ids()
        is_typed = table.source.is_worksheet or not table.source.is_shard
        missing = missing_markers(self.found) - (self._listed or set()) if is_typed else set()
        renamed = {tag: self._map.get(tag, "" if tag in missing else tag) for tag in self.found}
        self._kept = set(renamed.values()) - {""}
        if self._listed is not None:
            self._kept = set(as_spelt_in(self._listed, self._kept))
        self._lists = any(isinstance(cell, tuple) for cells in tags for cell in cells)
        outcomes = {cells: self._outcome(cells, {renamed[tag] for tag in tags[cells]}) for cells in tags}
        by_row = list(map(outcomes.__getitem__, row_cells))
        self.entries, self.reasons = [entry for entry, _ in by_row], [reason for _, reason in by_row]

    def check(self, rows: list[int], entries: list[str], texts: list[str]) -> None:
        """Of the rows that are kept. Listing the labels vouches for them."""
        if self._listed is not None:
            return
        counts, uses = Counter[str](), Counter(entries)
        for entry, count in uses.items():
            counts.update(dict.fromkeys(split_tags(entry), count))
        vouched = {*self._map.values(), *(self._reading.annotates or ())}
        known = self._reading.known.intersection(counts)
        doubtful = not vouched.issuperset(counts) and len(known) <= len(counts) / 2
        if not self._reading.multi_label:
            self._check_one_each(uses, counts, vouched | known)
        elif doubtful and self._are_flag_values(set(counts)):
            raise BadInput(
                f"{self._columns.mention(self._chosen[0])} holds values of a flag, which are no tags; give "
                "--label-column only columns of 1 and 0 that each stand for a tag, or drop --multi-label"
            )
        if doubtful:
            self._check_column(counts, texts)
        rare = {label for label, count in counts.items() if count == 1 or len(label) > MAX_LABEL_CHARS}
        holders = {entry for entry in uses if not rare.isdisjoint(split_tags(entry))}
        lone = [
            (at, tag)
            for at, entry in zip(rows, entries, strict=True)
            if entry in holders
            for tag in split_tags(entry)
            if tag in rare
        ]
        for index, label in lone:
            if len(label) > MAX_LABEL_CHARS:
                raise row_checks.long_label_error(self._table, index)
        if doubtful and not self._table.source.is_shard:
            lone = [(index, label) for index, label in lone if label not in vouched]
            row_checks.check_lone_labels(self._table, lone, self._chosen[-1], counts)

    def _tags(self, rows: set[tuple[TagCell, ...]]) -> dict[tuple[TagCell, ...], Row]:
        cells, whole = {cell for row in rows for cell in row}, {*self._map, *(self._listed or ())}
        if not self._reading.multi_label:
            split = unsplit_cells(cells, whole)
        elif self._columns.are_flags(self._chosen):
            return self._flagged(rows, cells)
        else:
            whole |= set(self._reading.annotates or ()) - set(EVERY_TAG)
            split = split_cells(cells, self._reading.label_separator, whole)
        return {row: tuple(tag for cell in row for tag in split[cell]) for row in rows}

    def _flagged(self, rows: set[tuple[TagCell, ...]], cells: set[TagCell]) -> dict[tuple[TagCell, ...], Row]:
        """Each column is a tag. A row that leaves one unknown can't count against it, so it has no label."""
        names = [canonical_label(self._columns.name(column)) for column in self._chosen]
        values = {cell: canonical_label("".join(cell)) for cell in cells}
        beside_zero = not UNSET_FLAGS.isdisjoint(values.values())
        unknown = {
            cell
            for cell, one in values.items()
            if beside_zero and (one == UNKNOWN_FLAG or may_be_missing(one))
        }
        return {
            row: tuple(name for name, cell in zip(names, row, strict=True) if values[cell] in SET_FLAGS)
            if unknown.isdisjoint(row)
            else (_UNKNOWN,)
            for row in rows
        }

    def _rename_class_ids(self) -> None:
        """Flags may name the classes of a Hugging Face file by their ids."""
        stored = self._table.source.class_names.get(self._columns.name(self._chosen[0]), ())
        names = [canonical_label(name) for name in stored]
        for number, name in zip(map(str, range(len(names))), names, strict=True):
            if number not in names and number in self._map:
                self._map.setdefault(name, self._map[number])
                self.found.add(number)
            elif number not in names and self._listed and self._listed.isdisjoint(names):
                self._map.setdefault(name, number)

    def _outcome(self, cells: tuple[TagCell, ...], renamed: set[str]) -> tuple[str, str]:
        labels = renamed - {""}
        if self._reading.multi_label:
            # An empty cell says "no tag". An error, or a null among lists, says nothing.
            unknown = not labels and (renamed or (self._lists and cells == ("",)))
            return join_tags(labels & self._kept), NO_LABEL if unknown else ""
        if self._listed is not None and labels and (len(labels) > 1 or not labels <= self._kept):
            return "", NOT_LISTED
        return join_tags(labels), "" if labels else NO_LABEL

    def _check_one_each(self, uses: Counter[str], counts: Counter[str], vouched: set[str]) -> None:
        several = sum(rows for entry, rows in uses.items() if len(split_tags(entry)) > 1)
        if not several and not vouched.issuperset(counts):
            several = rows_that_join_labels(counts)
        if several:
            raise BadInput(
                f"{several:,} {'row has' if several == 1 else 'rows have'} several labels in "
                f"{self._columns.mention(self._chosen[0])}; add --multi-label to read lists of labels, "
                "or keep to one label a row by naming the real ones with --labels"
            )

    def _check_column(self, counts: Counter[str], texts: list[str]) -> None:
        column, shard = self._chosen[0], self._table.source.is_shard
        mention = self._columns.mention(column)
        check_label_column(counts, mention, shard=shard)
        if len(counts) > FEW_LABELS:
            meant = self._columns.is_meant_for_labels(column, given=self._reading.label_column is not None)
            check_many_labels(counts, mention, len(set(texts)), meant=meant, shard=shard)

    def _are_flag_values(self, tags: set[str]) -> bool:
        """In any language, two values that fill a row's many cells. In one column, 0 and 1 may be ids."""
        words = {tag for tag in tags if len(tag) > 1 or (tag.isdigit() and len(self._chosen) > 1)}
        known = not (words.isdisjoint(SET_FLAGS) or words.isdisjoint(UNSET_FLAGS))
        return (known and len(tags) <= _FEW_TAGS) or (self._doubled and len(tags) <= 2)
