"""Texts to classify are streamed, and joined as the model's own were."""

import gzip
import json
import os
import tracemalloc
from pathlib import Path

import pytest

from fedp2p.data import texts as streaming
from fedp2p.data.formats import delimited, json_rows, limits
from fedp2p.data.options import Reading
from fedp2p.data.texts import open_texts
from fedp2p.errors import BadInput


def streamed(path, keep=None, **options):
    with open_texts(path, Reading(**options), keep) as texts:
        rows = list(texts)
        assert texts.count == len(rows)
        return rows, texts


def test_kept_cells_come_with_each_text(save):
    rows, texts = streamed(save("Ticket ID,text\n007,one thing\n008,\n"), keep="ticket id")
    assert (rows, texts.kept_names) == ([("one thing", ("007",)), ("", ("008",))], ("Ticket ID",))


@pytest.mark.parametrize(
    ("content", "trained", "text", "warned"),
    [
        ("body,subject\nWhere is it,Late\n", ("subject", "body"), "Late Where is it", False),
        ("text\nWhere is it\n", ("subject", "body"), "Where is it", True),
        ("text,note\nWhere is it,Call me\n", ("note",), "Call me", False),
        ("Where is it,7\n", ("column 2",), "Where is it", False),
        (
            "1,The parcel is very late,It never came to us\n",
            ("column 2", "column 3"),
            "The parcel is very late It never came to us",
            False,
        ),
    ],
)
def test_a_models_columns_are_used_where_the_file_has_them(save, content, trained, text, warned):
    rows, texts = streamed(save(content), trained_columns=trained)
    assert (rows, bool(texts.warnings)) == ([(text, ())], warned)


def test_a_fault_past_the_first_rows_comes_before_any_text(save, monkeypatch):
    monkeypatch.setattr(streaming, "_SAMPLE_CELLS", 10)
    path = save("id,text\n" + "1,some words\n" * 100 + "2,well, no\n")
    with pytest.raises(BadInput, match="line 102 has 3 cells"), open_texts(path, Reading()):
        pass


def test_a_pipe_is_read():
    outlet, inlet = os.pipe()
    os.write(inlet, gzip.compress(b"text\none\ntwo\n"))
    os.close(inlet)
    with os.fdopen(outlet):
        assert streamed(Path(f"/dev/fd/{outlet}"))[0] == [("one", ()), ("two", ())]


TEXT = "word " * 400
LARGE = {
    "csv": lambda: gzip.compress(("id,text\n" + f"1,{TEXT}\n" * 2000).encode(), 1),
    "json": lambda: json.dumps([{"text": TEXT}] * 2000),
}


@pytest.mark.parametrize("kind", LARGE)
def test_a_file_past_the_size_limit_is_streamed_and_never_held(save, monkeypatch, kind):
    path = save(LARGE[kind]())
    monkeypatch.setattr(limits, "MAX_BYTES", 2**20)
    for module, name in [
        (streaming, "_SAMPLE_CHARS"),
        (delimited, "_SAMPLE_CHARS"),
        (json_rows, "_CHUNK_CHARS"),
    ]:
        monkeypatch.setattr(module, name, 2**14)
    tracemalloc.start()
    try:
        with open_texts(path, Reading()) as texts:
            assert sum(text == TEXT.strip() for text, _ in texts) == 2000
        assert tracemalloc.get_traced_memory()[1] < 2000 * len(TEXT) / 3
    finally:
        tracemalloc.stop()
