"""However a table is saved, the same rows come out; a file that can't give them is refused."""

import bz2
import csv
import gzip
import io
import json
import lzma

import numpy as np
import openpyxl
import pyarrow as pa
import pytest

from fedp2p.data.formats import content as contents
from fedp2p.data.formats import json_rows, limits
from fedp2p.data.reading import Reading, read_dataset, read_texts
from fedp2p.errors import BadInput
from tests.data.saving import delimited, json_lines, parquet, with_parts, workbook, zipped, zstandard

HEADER = ("text", "label")
ROWS = [
    ("The parcel is late, again; where is it?", "1"),
    ('She said "never" | twice', "0"),
    ("two\nlines", "1"),
    ("NA", "0"),
    ("null", "1"),
    ("café ☕ 日本語", "0"),
]
TYPED = [(text, float(label)) for text, label in ROWS]


CLEAN = delimited([HEADER, *ROWS])
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in TYPED]
COLUMNS = {"text": [text for text, _ in TYPED], "label": [label for _, label in TYPED]}
WAYS = {
    "semicolons": delimited([HEADER, *ROWS], delimiter=";"),
    "tabs": delimited([HEADER, *ROWS], delimiter="\t"),
    "bars": delimited([HEADER, *ROWS], delimiter="|"),
    "separator hint": "sep=;\n" + delimited([HEADER, *ROWS], delimiter=";"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "all quoted": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "empty rows": delimited([(), HEADER, *ROWS[:2], (), ("", ""), *ROWS[2:], (" ", "")]),
    "title": "Tickets, spring\nExported by the help desk\n\n" + CLEAN,
    "title above semicolons": "Tickets, spring\n" + delimited([HEADER, *ROWS], delimiter=";"),
    "extra columns": delimited(
        [("", "url", "label", "text", "notes")]
        + [(n, f"https://example.org/{n}", label, text, "x " * 40) for n, (text, label) in enumerate(ROWS)]
    ),
    "trailing separators": delimited([HEADER, *[(*row, "") for row in ROWS]]),
    "upper-case header": delimited([(" TEXT", "Label "), *ROWS]),
    "decimal labels": delimited([HEADER, *TYPED]),
    "joined files": delimited([HEADER, *ROWS[:3]]) + "\ufeff" + delimited([HEADER, *ROWS[3:]]),
    "header sorted down": delimited([*ROWS[:2], HEADER, *ROWS[2:]]),
    "total": CLEAN + "Total,3\n",
    "json lines": "\n\n".join(map(json.dumps, RECORDS)),
    "json list": json.dumps(RECORDS, indent=2),
    "json keys vary": json.dumps({"Label": 1, "Text": ROWS[0][0]})
    + "\n"
    + "\n".join(map(json.dumps, RECORDS[1:])),
    "parquet": parquet(COLUMNS | {"tokens": [["a", "b"]] * 6, "image": [b"\xff"] * 6}),
    "parquet in groups": parquet(COLUMNS, row_group_size=4, use_dictionary=False),
    "parquet deltas": parquet(COLUMNS, use_dictionary=False, column_encoding={"text": "DELTA_BYTE_ARRAY"}),
    "parquet lengths": parquet(
        COLUMNS, use_dictionary=False, column_encoding={"text": "DELTA_LENGTH_BYTE_ARRAY"}
    ),
    "parquet categories": parquet(COLUMNS | {"label": pa.array([1, 0] * 3).dictionary_encode()}),
    "utf-16": delimited([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "backslashes": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
    "backslashes, no quotes": delimited([HEADER, *ROWS], quoting=csv.QUOTE_NONE, escapechar="\\"),
    "apostrophes": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL, quotechar="'"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(json_lines(RECORDS).encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstandard": zstandard(CLEAN.encode()),
    "zip": zipped(**{"rows.csv": CLEAN, "__MACOSX/._rows.csv": "x"}),
    "gzip parquet": gzip.compress(parquet(COLUMNS)),
    "json in an answer": json.dumps({"total": 6, "results": RECORDS}),
    "xlsx": workbook(rows=[("Tickets",), (), HEADER, *TYPED]),
    "xlsx beside notes": workbook(notes=[("Read me",)], rows=[HEADER, *TYPED]),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_saving_gives_the_clean_dataset(save, way):
    clean = read_dataset([save(CLEAN, "clean.csv")], Reading())
    assert list(zip(clean.texts, clean.labels, strict=True)) == ROWS
    assert read_dataset([save(WAYS[way], "saved")], Reading()) == clean


@pytest.mark.parametrize("way", sorted(WAYS.keys() - {"joined files", "header sorted down", "total"}))
def test_each_way_of_saving_gives_the_same_texts_to_classify(save, way):
    assert read_texts(save(WAYS[way], "saved"), None) == [text for text, _ in ROWS]


@pytest.mark.parametrize(("encoding", "text"), [("windows-1252", "café at €3"), ("shift-jis", "日本語です")])
def test_another_encoding_needs_the_flag_that_the_message_names(read, refusal, encoding, text):
    content = ("text,label\n" + "plain words,a\n" * 1000 + f"{text},b\n").encode(encoding)
    message = refusal(content)
    assert message.startswith("line 1002 is not in the UTF-8") and "--encoding windows-1252" in message
    assert read(content, encoding=encoding)[-1] == (text, "b")


@pytest.mark.parametrize("name", ["klingon", "zlib", ""])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(BadInput, match="--encoding"):
        Reading(encoding=name)


def test_a_databases_null_is_no_label_and_its_first_escape_may_come_late(read):
    rows = read('"plain words","a"\n' * 2000 + '"say \\"no\\" now","b"\n"unlabelled",\\N\n')
    assert rows[2000:] == [('say "no" now', "b")]


def test_a_sheet_is_chosen_by_name_or_number(read, refusal):
    book = workbook(May=[HEADER, *ROWS[:2]], June=[HEADER, *ROWS[2:]])
    assert read(book, sheet="june") == read(book, sheet="3") == ROWS[2:]
    assert refusal(book, sheet="July").endswith("one of: Sheet, May, June")


def test_a_number_too_large_for_its_format_does_no_harm(read):
    book = openpyxl.Workbook()
    for row in [(*HEADER, "took"), *[(*row, 1700000000) for row in ROWS]]:
        book.active.append(row)
    book.active["C2"].number_format = "[h]:mm:ss"
    book.save(stream := io.BytesIO())
    assert read(stream.getvalue()) == ROWS


def test_one_bad_parquet_cell_costs_one_row_and_a_tensor_none(read):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.zeros((6, 2, 2)))
    texts = [b"\xff", *(text.encode() for text, _ in ROWS[1:])]
    assert read(parquet(COLUMNS | {"text": texts, "vector": tensors})) == ROWS[1:]


def test_json_values_may_straddle_the_chunks_that_are_read(read, refusal, monkeypatch):
    for chars in (1, 7, 50):
        monkeypatch.setattr(json_rows, "_CHUNK_CHARS", chars)
        assert read(WAYS["json list"]) == read(WAYS["json lines"]) == ROWS
        assert "invalid at line 4" in refusal(
            json_lines(RECORDS[:3]) + '{"text": oops}\n' + WAYS["json lines"]
        )


def test_unquoted_tsv_keeps_its_quotes(read):
    assert read('text\tlabel\n"Hi" he said\ta\n"so\tb\n') == [('"Hi" he said', "a"), ('"so', "b")]


def test_a_cell_that_ends_in_another_separator_does_not_decide(read):
    rows = [("Batch:1;Id:2;", text, label) for text, label in ROWS]
    quoted = delimited([("Note", "Input.text", "Answer.label", "Approve"), *rows], quoting=csv.QUOTE_ALL)
    assert read(quoted) == ROWS


def test_apostrophes_may_quote_only_the_cells_that_need_it(read):
    rows = [('"Next day" was promised', "a"), ("it came; the lid didn't", "b"), *[("plain words", "a")] * 3]
    assert read(delimited([HEADER, *rows], delimiter=";", quotechar="'")) == rows


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_may_straddle_the_pieces_that_are_read(read, monkeypatch, end):
    for chars in (1, 2, 11):
        monkeypatch.setattr(contents, "_PIECE_CHARS", chars)
        assert read(CLEAN.replace("\n", end)) == ROWS


def test_yaml_is_named_by_its_suffix(refusal):
    assert "YAML; convert it" in refusal("nlu:\n- intent: late\n", "nlu.yml")


def test_half_an_emoji_in_json_is_replaced(read):
    assert read('{"text": "cut \\ud83d", "label": true}') == [("cut \ufffd", "true")]


BROKEN = {
    "empty": ("", "empty"),
    "blank": ("\n ,\n", "empty"),
    "header only": ("text,label\n", "no rows"),
    "latin-1": ("text,label\nsecret café,a\n".encode("latin-1"), "line 2 is not in the UTF-8"),
    "binary": (b"text,label\nsecret\0,a\n", "line 2 holds a NUL"),
    "unclosed quote": ('text,label\nfine,a\n"secret,b\nmore,a\n', "line 3 opens a quote"),
    "two stray quotes": ('text,label\n"secret,a\nmore,b\nis 5",a\nlast,b\n', "line 2 joins 3 lines"),
    "stray quotes in tsv": ('label\ttext\na\t"secret\nb\tis 5"\nb\tlast\n', "line 2 joins 2 lines"),
    "lone quotes in tsv": ('text\tlabel\n"\ta\nsecret\tb\nmore\ta\n"\ta\nlast\tb\n', "line 2 joins"),
    "unquoted comma": ('text,label\n"a\nb",a\nwell, secret,b\n', "line 4 has 3 cells, not 2"),
    "comma before a spare column": (
        "text,label,note\nx,a,\ny,a,\nwell, secret,a\n",
        "line 4 seems to have text",
    ),
    "comma and no label": ("text,label\nx,a\ny,a\nwell, this is a secret\n", "line 4 seems to have text"),
    "bad json": ('{"text": "a", "label": 1}\n{"text": "secret\n', "invalid at line 2"),
    "json by column": (json.dumps(COLUMNS), "one object a line"),
    "json scalar": ('{"text": "a", "label": 1}\n"secret"\n', "record 2"),
    "deep json": ('{"text": ' + "[" * 100_000, "nested too deeply"),
    "several labels": ('{"text": "a", "label": ["secret", "b"]}', "lists"),
    "cut parquet": (parquet(COLUMNS)[:200], "damaged"),
    "cut xlsx": (WAYS["xlsx"][:900], "damaged"),
    "two sheets": (workbook(may=[HEADER, *ROWS], june=[HEADER, *ROWS]), "may, june; choose one with --sheet"),
    "cut gzip": (WAYS["gzip"][:-20], "cut short"),
    "cut zstandard": (WAYS["zstandard"][:-20], "cut short"),
    "cut json list": (json.dumps(RECORDS)[:-1], "breaks off"),
    "two files in a zip": (zipped(a=CLEAN, b=CLEAN), "holds 2 files"),
    "old excel": (b"\xd0\xcf\x11\xe0....", "xlsx"),
    "gzip": (b"\x1f\x8b....", "damaged"),
    "arff": ("% secret\n@RELATION rows\n@attribute class {0,1}\n", "ARFF"),
    "arrow": (b"ARROW1\0\0\xff\xff\xff\xff", "to_parquet"),
    "arrow stream": (b"\xff\xff\xff\xff\x10\0\0\0", "to_parquet"),
    "xml": ('<?xml version="1.0"?>\n<rows>secret</rows>', "XML"),
    "mailbox": ("From a@b.example Mon Mar  3 09:00:00 2025\nSubject: secret\n", "mailbox"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_file_is_refused_with_its_cause_and_none_of_its_text(refusal, case):
    content, cause = BROKEN[case]
    message = refusal(content)
    assert cause in message
    assert "secret" not in message


@pytest.mark.parametrize(("name", "cause"), [("absent.csv", "no such file"), (".", "folder")])
def test_a_wrong_path_is_named(tmp_path, name, cause):
    with pytest.raises(BadInput, match=cause):
        read_dataset([tmp_path / name], Reading())


def shared_text_workbook():
    cells = "".join(f'<row r="{n}"><c r="A{n}" t="s"><v>0</v></c></row>' for n in range(1, 200))
    return with_parts(
        WAYS["xlsx"],
        {
            "xl/sharedStrings.xml": f"<sst><si><t>{'x' * 20_000}</t></si></sst>",
            "xl/worksheets/sheet2.xml": f"<worksheet><sheetData>{cells}</sheetData></worksheet>",
        },
    )


FAR_CELL = '<worksheet><sheetData><row r="9999"><c r="XFD9999"><v>1</v></c></row></sheetData></worksheet>'
OVERSIZED = {
    "csv": lambda: "text,label\n" + "some words,a\n" * 100_000,
    "gzip": lambda: gzip.compress(b"some words,a\n" * 100_000),
    "zstandard": lambda: zstandard(b"x" * 2**21),
    "zip": lambda: zipped(rows="x" * 2**21),
    "parquet lists": lambda: parquet({"text": ["a"] * 200, "labels": [["x" * 20_000]] * 200}),
    "columns": lambda: "text,label" + ",x" * 20_000,
    "zip bomb": lambda: with_parts(WAYS["xlsx"], {"xl/sharedStrings.xml": " " * 2**21}),
    "far cell": lambda: with_parts(WAYS["xlsx"], {"xl/worksheets/sheet2.xml": FAR_CELL}),
    "shared text": shared_text_workbook,
    "packed parquet": lambda: parquet({"text": ["x" * 2**21], "label": [1]}, compression="zstd"),
    "parquet dictionary": lambda: parquet({"text": ["x" * 20_000] * 200, "label": [1] * 200}),
    "parquet rows": lambda: parquet({"text": pa.nulls(limits.MAX_ROWS + 1)}),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_a_table_past_the_limit_is_refused_however_small_it_packs(refusal, monkeypatch, case):
    monkeypatch.setattr(limits, "MAX_BYTES", 2**20)
    assert "size limit" in refusal(OVERSIZED[case]())
