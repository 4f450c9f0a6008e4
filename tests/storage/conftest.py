import errno
import os
from contextlib import ExitStack, closing, contextmanager

import pytest

from fedp2p.storage.state_folder import StateFolder
from tests.storage import made_up


@pytest.fixture
def path(tmp_path):
    """Of a state folder that a peer has trained in, and left."""
    return made_up.fill(tmp_path / "state")


@pytest.fixture
def reopen(path):
    """Starts a peer on the folder, after stopping the last one."""
    with ExitStack() as running:

        def start(fresh=False):
            running.close()
            return running.enter_context(closing(StateFolder(path, fresh)))

        yield start


@pytest.fixture
def full_disk():
    def refuse(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    @contextmanager
    def fill():
        with pytest.MonkeyPatch.context() as patch:
            patch.delattr("fcntl.F_FULLFSYNC", raising=False)
            patch.setattr(os, "fsync", refuse)
            yield

    return fill
