import re
import shutil
from configparser import ConfigParser
from pathlib import Path

import pytest

from fedp2p.config.toml import MAX_BYTES
from fedp2p.daemon.options import PEER, with_config_files
from fedp2p.data.reading import read_dataset
from fedp2p.errors import BadInput
from fedp2p.options.table import bare
from fedp2p.storage.key import write_key
from tests.cli.peer_flags import configured

PEERS = Path(__file__).parents[2] / "peers"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "peer.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return f"--config={path}"

    return save


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("\ufeffepochs = 2\r\n# a note\r\nname = 'Zoë'\r\n", ["--epochs=2", "--name=Zoë"]),
        (
            "min_peers = 3\nmax-length = '64'\nrate = 1e-5",
            ["--min-peers=3", "--max-length=64", "--rate=1e-5"],
        ),
        ("no-mdns = true\nfresh = false", ["--no-mdns"]),
        ("join = ['a', 'b:1']", ["--join=a", "--join=b:1"]),
        ("join = 'a'\nlisten = 9000", ["--join=a", "--listen=9000"]),
        ("labels = [0, 1]\nhidden = [8, 4]", ["--labels=0,1", "--hidden=8,4"]),
        ("labels = [true, false]", ["--labels=true,false"]),
        ("labels = 'a,b'\nhidden = 8", ["--labels=a,b", "--hidden=8"]),
        ("labels = ['sad, very', 'glad']", ['--labels="sad, very",glad']),
        ("label-map = {4 = 0, 'so, so' = 'fair'}", ['--label-map=4=0,"so, so=fair"']),
        ("text-column = 2\n[label_map]\n4 = 0", ["--text-column=2", "--label-map=4=0"]),
        ("prompt = ''\npieces = 4\nwide = 0", ["--prompt=", "--pieces=4", "--wide=0"]),
        ("name = '--fresh'", ["--name=--fresh"]),
        ("join = []\nlabels = []\nhidden = []", []),
        ("", []),
        ("name = 'Zoë'".encode("utf-16"), ["--name=Zoë"]),
        ("multi-label = true\ncache-limit = 0.5", ["--task=tags", "--cache-limit=.5GB"]),
    ],
)
def test_a_config_means_the_same_as_its_flags(saved, content, flags):
    assert configured(saved(content)) == configured(*flags)


def test_flags_win_and_replace_a_list(saved):
    file = saved("epochs = 2\nseed = 7\njoin = ['a', 'b']\nname = 'ward'")
    plan, settings = configured("--seed=0", file, "--join=c")
    assert (plan.epochs, plan.seed, settings.name) == (2, 0, "ward")
    assert [address.host for address in settings.join] == ["c"]


def test_paths_are_relative_to_the_file(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/nurse")
    (tmp_path / "encoder").mkdir()
    plan, settings = configured(
        saved("data = ['a.csv', '/b.csv', '~/c.csv']\nstate-dir = 's'\nmodel = 'encoder'")
    )
    assert settings.data == (tmp_path / "a.csv", Path("/b.csv"), Path("/home/nurse/c.csv"))
    assert (settings.state_dir, plan.model) == (tmp_path / "s", str(tmp_path / "encoder"))
    assert configured(saved("model = 'owner/name'"))[0].model == "owner/name"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name = ward", r"not valid TOML.*line 1.*put text in quotes"),
        (r'data = "C:\Users\rows.csv"', "paths in single quotes"),
        ('name =\u00a0"ward"', "U.00A0, no-break space"),
        ("name = \u201cward\u201d", "left double quotation mark"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("seed = " + "9" * 5000, "not valid TOML"),
        ("name = 'Zoë'".encode("latin-1"), "save it as UTF-8"),
        (b"#" * (MAX_BYTES + 1), "no config file"),
        ("min-peer = 3", "did you mean min-peers"),
        ("config = 'other.toml'", "'config' is unknown"),
        ("[plan]\nepochs = 3", r"remove the line \[plan\]"),
        ("min-peers = 3\nmin_peers = 4", "twice"),
        ("masking = false", "masking .* takes a value"),
        ("key-file = ''", "give a path"),
        (r'data = "a\u0000"', "null character"),
        ("no-mdns = 'false'", "true or false"),
        ("test = ['a', 'b']", "takes one value"),
        ("min-peers = 0", "a whole number >= 1"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_config_is_named_with_its_remedy(saved, content, message):
    with pytest.raises(BadInput, match=rf"peer\.toml.*{message}"):
        configured(saved(content))


def test_a_missing_config_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"can't read .*none\.toml: No such file"):
        configured("--config", tmp_path / "none.toml")


def test_each_file_can_have_its_own_columns_and_label_map(tmp_path):
    (tmp_path / "a.csv").write_text("subject,body,queue\nLate,Where is it,ship\n")
    (tmp_path / "b.csv").write_bytes("text,label\ncafé,0\n".encode("latin-1"))
    (tmp_path / "c.csv").write_text("text,label\nplain,0\n")
    (tmp_path / "peer.toml").write_text("""
        label-map = {0 = "other"}
        data = [
            {file = "a.csv", text-column = ["subject", "body"], label-column = 3, label-map = []},
            {file = "b.csv", encoding = "latin-1", label-map = {0 = "ship", 9 = "x"}},
            "c.csv",
        ]
    """)
    _, settings = configured("--config", tmp_path / "peer.toml")
    rows = read_dataset(settings.data, settings.reading)
    assert (rows.texts, rows.labels) == (["Late Where is it", "café", "plain"], ["ship", "ship", "other"])
    assert [warning[:32] for warning in rows.warnings] == ['b.csv: --label-map renames "9", ']


@pytest.mark.parametrize(
    ("table", "cause"), [("sheet = 'May'", "needs file"), ("file = 'a'\nepochs = 3", "above the first table")]
)
def test_a_wrong_table_for_a_file_is_refused(tmp_path, table, cause):
    (tmp_path / "peer.toml").write_text(f"[[data]]\n{table}")
    with pytest.raises(BadInput, match=cause):
        configured("--config", tmp_path / "peer.toml")


def test_the_config_knows_every_switch(tmp_path):
    switches = [name for name, option in PEER.items() if bare(option.kind) is bool]
    (tmp_path / "all.toml").write_text("".join(f"{name} = true\n" for name in switches))
    assert (
        switches
        and with_config_files({"config": [tmp_path / "all.toml"]}).items()
        > dict.fromkeys(switches, True).items()
    )


@pytest.mark.parametrize("uncommented", [False, True])
@pytest.mark.parametrize(
    ("name", "mdns", "closed"), [("lan", True, False), ("vpn", False, False), ("private", True, True)]
)
def test_each_shipped_config_parses_and_does_what_it_says(tmp_path, name, mdns, closed, uncommented):
    path = Path(shutil.copy(PEERS / f"{name}.toml", tmp_path))
    write_key(tmp_path / "federation.key", bytes(32))
    if uncommented:
        path.write_text(re.sub(r"(?m)^# ([a-z-]+ = )", r"\1", path.read_text()))
    plan, settings = configured("--config", path)
    assert (settings.mdns, bool(settings.join), plan.private) == (mdns, not mdns, closed)
    assert uncommented or (bool(settings.ways.key), settings.status.is_loopback) == (closed, True)


def test_the_unit_runs_a_peer_with_a_config_and_never_gives_up():
    unit = ConfigParser(interpolation=None, strict=False)
    unit.read_string((PEERS / "fedp2p@.service").read_text())
    assert unit["Service"]["ExecStart"].split()[1:] == ["peer", "--config", "/etc/fedp2p/%i.toml"]
    # An address that a VPN has yet to bring up ends a peer with the status of any other bad input.
    assert "RestartPreventExitStatus" not in unit["Service"]
    assert (unit["Service"]["Restart"], unit["Unit"]["StartLimitIntervalSec"]) == ("on-failure", "0")
    assert unit["Service"]["OOMPolicy"] == "continue"


def test_the_service_page_keeps_secrets_out_of_the_unit_and_pins_torch():
    unit = ConfigParser(interpolation=None, strict=False)
    unit.read_string((PEERS / "fedp2p@.service").read_text())
    page = (PEERS.parent / "docs/how-to/run-as-a-service.md").read_text()
    assert f"install -m 600 /dev/null {unit['Service']['EnvironmentFile'].removeprefix('-')}\n" in page
    assert "Environment=HTTPS_PROXY" not in page
    assert re.search(r"pip install .*--torch-backend cpu -c constraints.txt \.\n", page)


@pytest.fixture
def layered(tmp_path):
    def save(**contents):
        for name, content in contents.items():
            (tmp_path / name).mkdir()
            (tmp_path / name / f"{name}.toml").write_text(content)
        return [f"--config={tmp_path / name / name}.toml" for name in contents]

    return save


def test_configs_are_merged_later_over_earlier_each_with_its_own_paths(layered, tmp_path):
    files = layered(
        plan="key-file = 'key'\nmasking = 'required'\nepsilon = 3\nseed = 1\nepochs = 1\njoin = ['a', 'b']",
        mine="data = 'rows.csv'\nseed = 2\nepochs = 2\njoin = ['c']",
    )
    write_key(tmp_path / "plan/key", bytes(32))
    plan, settings = configured("--epochs=3", *files)
    assert (plan.masking, plan.epsilon, plan.seed, plan.epochs) == ("required", 3, 2, 3)
    assert (settings.ways.key, settings.data) == (bytes(32), (tmp_path / "mine/rows.csv",))
    assert [address.host for address in settings.join] == ["c"]


def test_a_later_config_can_undo_a_switch_or_a_list(layered):
    files = layered(plan="fresh = true\njoin = ['a']\nseed = 1", mine="fresh = false\njoin = []")
    assert configured(*files) == configured("--seed=1")


def test_a_fault_in_an_earlier_config_is_named_even_if_a_later_one_covers_it(layered):
    with pytest.raises(BadInput, match=r"plan\.toml.*a whole number >= 1"):
        configured(*layered(plan="min-peers = 0", mine="min-peers = 2"))
