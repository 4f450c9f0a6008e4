import logging
import re
import socket
from pathlib import Path
from types import SimpleNamespace

import ifaddr
import pytest

from fedp2p.cli import logs
from fedp2p.cli.main import COMMANDS, run_command
from fedp2p.config.plan import Plan, settle
from fedp2p.errors import BadInput
from fedp2p.network.endpoints import Endpoint, own_hosts
from fedp2p.options.plan import PLAN
from fedp2p.storage.key import write_key
from fedp2p.storage.places import saved_key_path
from tests.cli.peer_flags import configured

KEY = bytes(range(32))


def test_the_defaults_are_a_closed_peer_on_every_interface_with_its_status_on_loopback(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "laptop.example")
    monkeypatch.setattr(ifaddr, "get_adapters", list)
    plan, settings = configured("--data", "rows/shard3.csv")
    assert plan == settle(Plan())
    assert (settings.name, settings.mdns, settings.min_peers) == ("laptop-shard3", True, 2)
    assert (settings.ways.key, settings.ways.open) == (None, False)
    assert (settings.listen, settings.status) == (
        Endpoint("0.0.0.0", 7470, False),
        Endpoint("127.0.0.1", 8470, False),
    )


@pytest.mark.parametrize(
    ("ipv4", "flags", "advertised"),
    [
        ([], [], ["2001:db8::7"]),
        (["192.0.2.7"], [], ["192.0.2.7"]),
        (["192.0.2.7"], ["--listen=::"], ["192.0.2.7", "2001:db8::7"]),
    ],
)
def test_ipv6_is_used_on_request_or_where_there_is_no_ipv4(ipv4, flags, advertised, monkeypatch):
    ips = ["127.0.0.1", ("::1", 0, 0), ("fe80::7", 0, 2), ("2001:db8::7", 0, 0), *ipv4]
    adapter = SimpleNamespace(ips=[SimpleNamespace(ip=ip) for ip in ips])
    monkeypatch.setattr(ifaddr, "get_adapters", lambda: [adapter])
    assert own_hosts(configured(*flags)[1].listen) == advertised


@pytest.mark.parametrize("flag", ["--listen=127.0.0.1:0", "--listen=localhost", "--listen=::1", "--no-mdns"])
def test_mdns_is_off_on_loopback_or_on_request(flag):
    assert not configured(flag)[1].mdns


@pytest.mark.parametrize(
    ("flags", "status"),
    [([], "127.0.0.1:8470"), (["--status=9000"], "127.0.0.1:9000"), (["--status=0.0.0.0"], "0.0.0.0:8470")],
)
@pytest.mark.parametrize("way", [[], ["--open"], ["--invite-only"], ["--listen=192.0.2.7"]])
def test_the_status_is_on_loopback_unless_a_host_is_named(way, flags, status):
    assert str(configured(*way, *flags)[1].status) == status


def test_a_saved_key_is_used():
    write_key(saved_key_path(), KEY)
    assert configured()[1].ways.key == KEY


def test_a_saved_key_that_cannot_be_read_stops_the_peer(tmp_path):
    saved_key_path().symlink_to(tmp_path / "unplugged" / "key")
    with pytest.raises(BadInput, match="can't read the key file"):
        configured()


def test_joins_repeat_or_come_with_commas():
    settings = configured("--join", "a, b:1,", "--join", "[::1]")[1]
    assert [str(address) for address in settings.join] == ["a:7470", "b:1", "[::1]:7470"]


def test_every_field_of_the_plan_has_a_flag_that_reads_what_people_type(tmp_path, monkeypatch):
    assert set(PLAN) == {*Plan.__struct_fields__, "multi_label"}
    monkeypatch.chdir(tmp_path)
    (tmp_path / "encoder").mkdir()
    plan, _ = configured(
        "--fraction=.5",
        "--rate=1e-4",
        "--hidden=64, 32",
        "--labels=Yes,NO,1.0",
        "--bits=8",
        "--model=encoder",
    )
    assert (plan.fraction, plan.rate, plan.hidden, plan.bits) == (0.5, 1e-4, (64, 32), 8)
    assert (plan.labels, plan.model) == (("1", "no", "yes"), str(tmp_path / "encoder"))


@pytest.mark.parametrize(
    ("flag", "remedy"),
    [
        ("--epochs=0", "a whole number >= 1"),
        ("--epochs=1.5", "a whole number"),
        ("--epochs=" + "9" * 5000, ""),
        ("--fraction=0", "a number > 0"),
        ("--fraction=nan", "a number"),
        ("--rate=inf", "a number <= 10"),
        ("--epsilon=null", "a number"),
        ("--epsilon=", "a number"),
        ("--epsilon=-1", "a number >= 0.05"),
        ("--max-length=513", "<= 512"),
        ("--hidden=1,1,1,1,1", "a list of length <= 4"),
        ("--wide=2049", "<= 2048"),
        ("--pieces=0", "a whole number >= 1"),
        ("--prompt=" + "x" * 201, "length <= 200"),
        ("--mode=star", "choose from aggregate, gossip"),
        ("--bits=32", "choose from 16, 8"),
        ("--federation=", "text of length >= 1"),
        ("--federation=\udcff", "UTF-8"),
        ("--model=", "length >= 1"),
        ("--model=~no-such-user/x", "a model's folder"),
        ("--model=" + "x" * 300, "a model's folder"),
        ("--labels=a,A", "at least two"),
        ("--label-map=4", "4=0,0=1"),
        ("--min-peers=1025", "a whole number <= 1024"),
        ("--threads=many", "a whole number"),
        ("--task=spans", "choose from labels, tags, entities, or name a FILE.py"),
        ("--cache-limit=0", "gigabytes"),
        ("--device=gpu", "cpu, cuda or cuda:N"),
        ("--name= ", "1 to 80 characters"),
        ("--listen=", "HOST:PORT"),
        ("--status=ward:70000", "HOST:PORT"),
        ("--join=7470", "HOST:PORT"),
        ("--advertise=0.0.0.0", "one machine's address"),
        ("--epoch=3", "fedp2p peer --help"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_an_impossible_value_is_named_with_its_remedy(flag, remedy):
    with pytest.raises(BadInput) as caught:
        configured(flag)
    assert flag.partition("=")[0] in str(caught.value)
    assert remedy in str(caught.value)


def test_a_peers_words_cannot_forge_a_line_of_the_log():
    record = logging.makeLogRecord({"msg": "%s left", "args": ("a\n\x1b[2J",), "levelno": logging.INFO})
    assert logs._OneLine().format(record).endswith(r" a\n\x1b[2J left")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_command_and_flag(command, capsys):
    with pytest.raises(SystemExit):
        run_command([command, "--help"])
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "commands.md").read_text()
    flags = set(re.findall(r"--[a-z-]+[a-z]", capsys.readouterr().out.partition("\n\n")[0]))
    assert f"fedp2p {command}" in manual
    assert flags <= set(re.findall(r"--[a-z-]+", manual))


def test_the_manual_has_no_flag_that_the_parser_lacks(capsys):
    for command in COMMANDS:
        with pytest.raises(SystemExit):
            run_command([command, "--help"])
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "commands.md").read_text()
    known = {"--version", *re.findall(r"--[a-z][a-z-]+", capsys.readouterr().out)}
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", manual)) <= known


def test_numbers_and_lists_are_read_as_people_type_them(tmp_path):
    (config := tmp_path / "peer.toml").write_text('join = ["a:1,b:2"]\nallow-host = ["a.org, b.org"]')
    plan, settings = configured("--epochs=08", "--rate=5.", f"--config={config}")
    assert (plan.epochs, plan.rate, settings.allowed_hosts) == (8, 5, ("a.org", "b.org"))
    assert list(map(str, settings.join)) == ["a:1", "b:2"]
