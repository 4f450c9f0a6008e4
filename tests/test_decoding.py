from pathlib import PurePath

import pytest

from fedp2p.data.reading import Reading, dataset_from_rows, read_dataset
from fedp2p.decoding import decoded, encoding_of, well_formed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_form_of_unicode_reads_the_same(encoding):
    assert decoded("a café\r\n😀\n".encode(encoding)) == "a café\n😀\n"


def test_no_other_encoding_is_guessed():
    content = "café au lait".encode("windows-1252")
    with pytest.raises(UnicodeError):
        decoded(content)
    assert decoded(content, errors="replace") == "caf\ufffd au lait"


def test_a_byte_order_mark_outranks_a_named_encoding():
    assert encoding_of(b"text", "windows-1252") == "windows-1252"
    assert encoding_of("text".encode("utf-8-sig"), "windows-1252") == "utf-8-sig"


def test_only_half_a_pair_is_replaced():
    assert well_formed("é😀 \ud83d\ude00 \ud83d caf\udce9") == "é😀 😀 \ufffd caf\ufffd"


def test_no_row_holds_half_a_pair(tmp_path):
    (tmp_path / "rows.csv").write_bytes(b"text,label\ncut +2D0-,a\n")
    assert read_dataset([tmp_path / "rows.csv"], Reading(encoding="utf-7")).texts == ["cut \ufffd"]
    rows = dataset_from_rows([("cut \ud83d", "a"), (PurePath("caf\udce9"), "b")])
    assert rows.texts == ["cut \ufffd", "caf\ufffd"]
