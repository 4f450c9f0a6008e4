import pytest


@pytest.fixture(scope="session", autouse=True)
def _home_of_shared_fixtures(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDP2P_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def _home_of_each_test(tmp_path_factory, monkeypatch):
    """No test sees the user's key, peers or models, nor those of another test."""
    monkeypatch.setenv("FEDP2P_HOME", str(tmp_path_factory.mktemp("home")))
