import textwrap

import pytest

from fedp2p.errors import BadInput, Failure
from fedp2p.network.admission.ways import key_fingerprint
from fedp2p.storage.key import read_key, write_key
from tests.storage.made_up import KEY

LINE = f"fedp2p-key-1-{KEY.hex()}-{key_fingerprint(KEY)}"
COPIES = {
    "no line end": LINE.encode(),
    "CRLF": f"{LINE}\r\n".encode(),
    "byte-order mark": LINE.encode("utf-8-sig"),
    "UTF-16": f"{LINE}\r\n".encode("utf-16"),
    "wrapped": "\r\n  ".join(textwrap.wrap(LINE, 30)).encode(),
    "capitals and a no-break space": f"\n{LINE.upper()}\xa0\n\n".encode(),
}
DAMAGED = {
    "empty": b"",
    "cut short": LINE[:-1].encode(),
    "one digit wrong": LINE.replace("0a0b", "0a0c").encode(),
    "twice": (LINE * 2).encode(),
    "no key under its checksum": f"fedp2p-key-1--{key_fingerprint(b'')}".encode(),
    "a passphrase": b"correct horse battery staple",
    "binary": bytes(range(256)) * 100,
}


@pytest.mark.parametrize("name", COPIES)
def test_a_key_survives_the_ways_that_people_copy_it(tmp_path, name):
    (tmp_path / "key").write_bytes(COPIES[name])
    assert read_key(tmp_path / "key") == KEY


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_key_is_refused_without_being_shown(tmp_path, name):
    (tmp_path / "key").write_bytes(DAMAGED[name])
    with pytest.raises(BadInput, match=r"is damaged.*copy it again") as caught:
        read_key(tmp_path / "key")
    assert KEY.hex()[:16] not in str(caught.value)


def test_a_newer_key_asks_for_an_upgrade(tmp_path):
    (tmp_path / "key").write_text("fedp2p-key-2-anything")
    with pytest.raises(BadInput, match="newer fedp2p: upgrade"):
        read_key(tmp_path / "key")


def test_a_full_disk_leaves_no_half_key(tmp_path, full_disk):
    with full_disk(), pytest.raises(Failure, match="No space left"):
        write_key(tmp_path / "key", KEY)
    assert list(tmp_path.iterdir()) == []
