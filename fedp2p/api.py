"""A peer in a thread of a script or notebook. It leaves that program's signals, event loop and log alone."""

import atexit
import os
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec

from fedp2p.config.plan import Plan
from fedp2p.daemon.configuration import configure
from fedp2p.daemon.membership.administration import Administration
from fedp2p.daemon.options import PEER
from fedp2p.daemon.peer import Embedding, run_peer
from fedp2p.daemon.settings import Settings
from fedp2p.errors import BadInput, Failure
from fedp2p.options.table import checked
from fedp2p.serving.module import load_module
from fedp2p.serving.predictor import Predictor
from fedp2p.serving.source import load
from fedp2p.status.client import fetch_status, status_if_any
from fedp2p.tasks.rows import rows_from_python

POLL_S = 0.2


def start_peer(rows: object = None, *, test: object = None, **flags: object) -> "RunningPeer":
    """Start a peer, and return once it listens.

    `rows` and `test` are pairs of a text and its label or tags, dicts, a DataFrame or a file's path. `flags`
    are those of `fedp2p peer`, as in `min_peers=3, join=["192.0.2.7:7470"], no_mdns=True`.
    """
    tables = {"data": rows, "test": test}
    files = {name: one for name, one in tables.items() if isinstance(one, str | os.PathLike)}
    if rows is not None and "data" in flags:
        raise BadInput("give rows or data, and not both")
    given = {name: one for name, one in (flags | files).items() if one is not None and one is not False}
    plan, settings = configure(checked(given, PEER, folder=None))
    if settings.task_file and any(one is not None and name not in files for name, one in tables.items()):
        raise BadInput("a task file reads its own rows: give the path of a file or folder")
    reading = replace(settings.reading, markup="keep")  # the peer takes it out, if its plan says so
    if rows is not None and "data" not in files:
        settings = replace(settings, data=(), rows=rows_from_python(rows, reading))
    if test is not None and "test" not in files:
        reading = reading.knowing(settings.rows.label_counts() if settings.rows else ())
        settings = replace(settings, test=None, test_rows=rows_from_python(test, reading))
    return RunningPeer(plan, settings)


class RunningPeer:
    """What `start_peer` returns. It runs until `stop`, the end of a `with` block, or the program's end."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.state_dir: Path = settings.state_dir
        self._task_file = settings.task_file
        self.url = ""  # of its dashboard and status port
        self._stop = threading.Event()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(plan, settings), name="fedp2p", daemon=True)
        self._thread.start()
        atexit.register(self.stop)
        try:
            while not self.url and self._is_running():
                time.sleep(POLL_S / 10)
        except BaseException:
            self.stop()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def status(self) -> dict[str, Any]:
        """The JSON of `GET /status`."""
        if not self._is_running():
            raise Failure("this peer has stopped: start it again with fedp2p.start_peer")
        fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(fetch_status(self.url)))
        return fields

    def pending(self) -> list[dict[str, str]]:
        """The `name`, `address` and `fingerprint` of each peer that waits for a yes."""
        return list(self.status()["pending"])

    def accept(self, *names: str) -> None:
        """Say yes to these peers, by name or fingerprint. Each joins once its own user has said yes too."""
        Administration(self.state_dir).accept(names, fetch_status(self.url).pending)

    def wait(self, timeout: float | None = None) -> Predictor | Any:
        """Block until training is done, and return the served model. The peer goes on running.

        With a task file, that is its module.
        Raises `Failure` if the run fails, and `TimeoutError` after `timeout` seconds.
        """
        began = time.monotonic()
        while self._is_running():
            now = status_if_any(self.url)
            if now and now.state == "failed":
                raise Failure(now.detail)
            if now and now.state == "done":
                return self._model()
            if timeout is not None and time.monotonic() - began > timeout:
                raise TimeoutError(f"the peer is still {now.state}: {now.detail}" if now else "no status")
            time.sleep(POLL_S)
        if self._stop.is_set():
            raise Failure("this peer has stopped: start it again, or use its model with fedp2p.load")
        return self._model()  # it ended by exit_when_done

    def stop(self) -> None:
        """Leave the federation, and save. Starting again with the same `state_dir` resumes."""
        atexit.unregister(self.stop)
        self._stop.set()
        self._thread.join()

    def _model(self) -> Predictor | Any:
        return load_module(self._task_file.file, self.state_dir) if self._task_file else load(self.state_dir)

    def _run(self, plan: Plan, settings: Settings) -> None:
        try:
            run_peer(plan, settings, Embedding(self._stop, lambda url: setattr(self, "url", url)))
        except BaseException as error:  # raised again in the caller's thread
            self._error = error

    def _is_running(self) -> bool:
        running = self._thread.is_alive()
        if self._error:
            raise self._error
        return running
