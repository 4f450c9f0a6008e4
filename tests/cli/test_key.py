import stat

import pytest

from fedp2p.cli.main import run_command
from fedp2p.errors import BadInput
from fedp2p.network.admission.ways import key_fingerprint
from fedp2p.storage.key import read_key
from fedp2p.storage.places import saved_key_path


def key(*words):
    run_command(["key", *map(str, words)])


def test_a_key_is_created_privately_and_imported_as_often_as_one_likes(tmp_path, capsys):
    key("create", file := tmp_path / "our key")
    assert not saved_key_path().exists()
    key("import", file)
    key("import", file)
    made, said = read_key(file), capsys.readouterr().out
    assert read_key(saved_key_path()) == made
    assert {stat.S_IMODE(path.stat().st_mode) for path in (file, saved_key_path())} == {0o600}
    assert "fedp2p key import 'our key'" in said
    assert said.count(key_fingerprint(made)) == 3
    assert made.hex() not in said


def test_with_no_file_it_is_saved_for_this_user(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDP2P_HOME", str(tmp_path / "new" / "home"))
    key("create")
    assert len(read_key(tmp_path / "new" / "home" / "federation.key")) == 32


def test_no_key_or_link_is_ever_overwritten(tmp_path):
    key("create")
    key("create", other := tmp_path / "other")
    (link := tmp_path / "link").symlink_to(tmp_path / "unplugged")
    before = saved_key_path().read_bytes(), other.read_bytes()
    for words in [("create",), ("create", other), ("import", other), ("create", link)]:
        with pytest.raises(BadInput, match=r"exists.*move it away"):
            key(*words)
    assert (saved_key_path().read_bytes(), other.read_bytes()) == before
    assert link.is_symlink()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "required"),
        (["create", "missing/key"], "there is no folder missing"),
        (["import", "missing"], "can't read the key file missing"),
        (["import", "damaged"], "is damaged"),
    ],
)
def test_a_bad_call_saves_nothing(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "damaged").write_text("fedp2p-key-1-00")
    with pytest.raises(BadInput, match=message):
        key(*words)
    assert not saved_key_path().exists()
