import pytest

from fedp2p.status.callers import is_cross_site, is_this_machine, names_this_peer


@pytest.mark.parametrize("host", [None, "localhost:8470", "192.0.2.1", "[::1]:8470", "WARD-2.local.:8470"])
def test_addresses_and_own_names_are_let_in(host):
    assert names_this_peer(host, ["Ward-2.local"])


@pytest.mark.parametrize("host", ["", "[", "other.example", "127.0.0.1.example", "localhost.example:8470"])
def test_other_names_are_not(host):
    assert not names_this_peer(host, ["Ward-2.local"])


@pytest.mark.parametrize(
    ("origin", "fetch_site", "cross"),
    [
        (None, None, False),
        ("http://localhost:8470", None, False),
        ("https://behind-a-proxy.example", "same-origin", False),
        ("http://localhost:3000", None, True),
        ("http://localhost:3000", "same-site", True),
        ("null", None, True),
        (None, "cross-site", True),
    ],
)
def test_only_scripts_and_the_dashboard_may_post(origin, fetch_site, cross):
    assert is_cross_site("localhost:8470", origin, fetch_site) == cross


@pytest.mark.parametrize(
    ("caller", "called", "local"),
    [
        ("127.0.0.1", "127.0.0.2", True),
        ("::ffff:127.0.0.1", "::ffff:127.0.0.2", True),
        ("192.0.2.1", "192.0.2.1", True),
        ("192.0.2.9", "192.0.2.1", False),
        ("", "", False),
    ],
)
def test_this_machine_is_loopback_or_the_address_called(caller, called, local):
    assert is_this_machine(caller, called) == local
