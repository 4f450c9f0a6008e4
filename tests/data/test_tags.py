"""However several labels are written down, the same tags come out."""

import json

import numpy as np
import pytest

from fedp2p.data.extra import deal_extra, read_extra
from fedp2p.data.partition import KINDS, Split, partition, write_shards
from fedp2p.data.reading import Reading, dataset_from_rows, read_dataset
from fedp2p.errors import BadInput
from tests.data.saving import delimited, json_lines, parquet

NAMES = ["bill", "late", "lost"]
TAGS = [["bill"], ["late"], ["bill", "late"], [], ["lost"], ["late", "lost"]] * 2
ROWS = [(f"my secret order {n} went wrong", tags) for n, tags in enumerate(TAGS)]
SEVERAL = Reading(multi_label=True)


def in_cells(write):
    return delimited([("text", "tags"), *((text, write(tags)) for text, tags in ROWS)])


def in_columns(names, write):
    return delimited([("text", *names), *((text, *write(tags)) for text, tags in ROWS)])


def flags(tags):
    return [int(name in tags) for name in NAMES]


CELLS = {
    **{f"joined by {mark!r}": in_cells(mark.join) for mark in [",", ", ", ";", "|", "#", "\n", "/", " + "]},
    "joined in two ways": in_cells(lambda tags: (";" if "bill" in tags else ",").join(tags)),
    "json in a cell": in_cells(json.dumps),
    "python": in_cells(repr),
    "tuples": in_cells(lambda tags: repr(tuple(tags))),
    "stack exchange": in_cells(lambda tags: "".join(f"<{tag}>" for tag in tags)),
    "github": json_lines({"body": text, "labels": [{"name": tag} for tag in tags]} for text, tags in ROWS),
    "label studio's short json": json_lines(
        {"text": text, "topic": tags[0] if len(tags) == 1 else {"choices": tags}} for text, tags in ROWS
    ),
    "numpy": in_cells(lambda tags: str(np.array(tags))),
    "postgres": in_cells(lambda tags: "{" + ",".join(tags) + "}"),
    "label studio's csv": in_cells(lambda tags: json.dumps({"choices": tags}) if tags[1:] else "".join(tags)),
    "json lists": json_lines({"text": text, "labels": tags} for text, tags in ROWS),
    "spacy": json_lines(
        {"text": text, "cats": dict(zip(NAMES, flags(tags), strict=True))} for text, tags in ROWS
    ),
    "parquet": parquet({"text": [text for text, _ in ROWS], "labels": TAGS}),
    "fasttext": "\n".join("".join(f"__label__{tag} " for tag in tags) + text for text, tags in ROWS),
}
COLUMNS = {
    "repeated": in_columns(["Labels", "Labels"], lambda tags: [*tags, "", ""][:2]),
    "numbered": in_columns(["tag_1", "tag_2"], lambda tags: [*tags, "", ""][:2]),
    "a column for each": in_columns(NAMES, flags),
    "ticked": in_columns(NAMES, lambda tags: ["x" * flag for flag in flags(tags)]),
}
WAYS = CELLS | COLUMNS | {"spaces": in_cells(" ".join)}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_writing_tags_gives_the_same_rows(save, way):
    rows = read_dataset([save(WAYS[way])], SEVERAL)
    assert list(zip(rows.texts, map(list, rows.tags()), strict=True)) == ROWS
    assert rows.label_counts() == {"bill": 4, "late": 6, "lost": 4}


@pytest.mark.parametrize("way", CELLS | COLUMNS)
def test_without_the_flag_the_message_names_it_and_counts_the_rows(refusal, way):
    message = refusal(WAYS[way])
    assert "--multi-label" in message and "secret" not in message
    assert way in COLUMNS or message.startswith("4 rows have several labels")


def test_listing_the_labels_overrides_the_message(read):
    assert len(read(in_cells("#".join), labels=("bill", "bill#late"))) == 4


def labelled(*cells):
    return delimited([("text", "label"), *((f"some words {n}", cell) for n, cell in enumerate(cells * 3))])


def test_joined_ids_are_not_taken_for_scores(refusal):
    assert refusal(labelled("0", "1", "2", "0,11", "2,23")).startswith("6 rows have several labels")


@pytest.mark.parametrize(
    "cells",
    [
        ("1", "1,5", "2", "5"),
        ("late", "late, damaged"),
        ("c", "c#"),
        ("1", "2", "1/2"),
        ("news", "news/sport"),
        ("(none)", "<unk>"),
        ("[deleted]", "kept"),
    ],
)
def test_one_label_may_hold_a_separator(read, cells):
    assert {label for _, label in read(labelled(*cells))} == set(cells)


@pytest.mark.parametrize(
    ("cells", "options", "tags"),
    [
        (("c#,java", "c#", "java,f#"), {}, {"c#", "f#", "java"}),
        (("late, damaged|lost", "lost", "late, damaged"), {}, {"late, damaged", "lost"}),
        (
            ("card arrival", "card", "pin blocked", "top up"),
            {},
            {"card arrival", "card", "pin blocked", "top up"},
        ),
        (("a b", "c d"), {"label_separator": " "}, {"a", "b", "c", "d"}),
        (("[0, 1, 0]", "[0, 1, 1]"), {}, {"1", "2"}),
        (("a,b", "c", "#N/A"), {"label_map": {"a": "c"}}, {"b", "c"}),
    ],
)
def test_cells_are_split_where_they_were_joined(save, cells, options, tags):
    rows = read_dataset([save(labelled(*cells))], Reading(multi_label=True, **options))
    assert set(rows.label_counts()) == tags


def test_an_item_of_a_list_is_never_split_and_a_null_is_not_an_empty_list():
    rows = dataset_from_rows([("one", ["late, damaged"]), ("two", []), ("three", None)], SEVERAL)
    assert (rows.tags(), rows.dropped) == ([("late, damaged",), ()], {"no label": 1})


def test_texts_cut_at_their_commas_do_not_pass_for_tags(refusal):
    cells = [f"Dear secret {n}, my order {n} never came, so call me on {n}" for n in range(20)]
    content = delimited([("text", "label"), *((f"words {n}", cell) for n, cell in enumerate(cells))])
    assert "secret" not in refusal(content, multi_label=True)


def test_listed_labels_keep_the_rows_that_have_none_of_them():
    rows = dataset_from_rows(ROWS, Reading(multi_label=True, labels=("bill",)))
    assert (len(rows.texts), rows.label_counts()) == (12, {"bill": 4})


@pytest.mark.parametrize(
    ("annotates", "expected"),
    [(None, [True, True, False]), (("all",), [True] * 3), (("bill", "new tag"), [True, False, True])],
)
def test_a_member_annotates_the_tags_that_it_uses_or_lists(annotates, expected):
    rows = dataset_from_rows(ROWS, Reading(multi_label=True, annotates=annotates))
    assert rows.annotated(["bill", "late", "new_tag"]) == expected
    assert ("late" in rows.label_counts()) == expected[1] == (not rows.warnings)


def test_annotates_needs_multi_label():
    with pytest.raises(BadInput, match="--multi-label"):
        dataset_from_rows([("one", "a")], Reading(annotates=("a",)))


@pytest.mark.parametrize("kind", KINDS)
def test_shards_of_tags_read_back_whole(tmp_path, kind):
    shards = partition(dataset_from_rows(ROWS, SEVERAL), Split(4, kind), seed=0)
    rows = read_dataset(write_shards(shards, tmp_path), SEVERAL)
    assert sorted(zip(rows.texts, map(list, rows.tags()), strict=True)) == sorted(ROWS)


def test_extra_rows_keep_their_mapped_tags(save):
    extra = read_extra(save(WAYS["json lists"]), Reading(label_map={"lost": "late"}, multi_label=True), [])
    (hand,) = deal_extra(extra, [dataset_from_rows(ROWS, SEVERAL)], seed=0)
    assert hand.tags() == [("late",)] * 4
