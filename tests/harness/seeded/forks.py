"""Peers, learners and cells are forked from servers that have done their imports, which are half their work.

Each is a process of its own, with its own id, environment and files, and runs its real `main`. Only its
parent, hash seed, umask and limits, and what modules read on import, are a server's. A process starts as
usual if its environment lacks `SERVERS`, or if it is another user's or in other namespaces.
"""

import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module, reload
from pathlib import Path
from tempfile import TemporaryDirectory

SERVERS = "FEDP2P_TEST_FORK_SERVERS"  # their user and namespaces, and the folder of their sockets
PEER = ["-P", "-m", "fedp2p", "peer"]
LEARNER = ["-P", "-m", "fedp2p.learner.process.child"]
CELL = ["-P", "-m", "fedp2p.experiment.child"]
IMPORTS = {
    "peers": ["fedp2p.cli.main", "fedp2p.cli.peer", "fedp2p.daemon.peer"],  # which must do without torch
    "torch": ["fedp2p.experiment.cell", "fedp2p.serving.version", "fedp2p.tasks.labels.worker"],
}
MOST_BYTES, MOST_FILES = 2**17, 8  # of a request


@contextmanager
def servers(environment):
    """Gives the value for `SERVERS`. They import nothing until the first request."""
    with TemporaryDirectory() as folder, ExitStack() as closing:
        listeners = [closing.enter_context(_socket()) for _ in IMPORTS]
        for kind, listener in zip(IMPORTS, listeners, strict=True):
            listener.bind(f"{folder}/{kind}")
            listener.listen(64)
        files = [listener.fileno() for listener in listeners]
        command = [sys.executable, "-P", __file__, *map(str, files)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, pass_fds=files, env=environment, process_group=0
        ):
            closing.close()
            yield f"{_surroundings()} {folder}"


def are_served(environment=os.environ):
    return SERVERS in environment and environment[SERVERS].startswith(f"{_surroundings()} ")


def name_of_forks(pid: int) -> str:
    """The process name of those that were forked for this process."""
    return f"fork of {pid}"


class Popen(subprocess.Popen):
    def __new__(cls, args=None, *more, **options):
        command, environment = args, dict(options.get("env") or os.environ)
        if isinstance(args, list) and args[0] == "env" and "=" in args[1]:
            command = args[2:]
            environment.update([args[1].split("=", 1)])
        is_ours = isinstance(args, list) and (command[1:5] == PEER or command[1:4] == LEARNER)
        if is_ours and are_served(environment):
            return Fork(command, **options | {"env": environment})
        return object.__new__(cls)


class Fork:
    """As much of `Popen` as peers and learners need. It always has a process group of its own."""

    def __init__(self, command, env, stdin=0, stdout=1, stderr=2, pass_fds=(), cwd=None, process_group=0):
        self.args, self.stdin, self.returncode, self._server = command, None, None, _socket()
        self._server.connect(
            f"{env[SERVERS].partition(' ')[2]}/{'peers' if command[1:5] == PEER else 'torch'}"
        )
        with ExitStack() as closing:
            if stdin == subprocess.PIPE:
                stdin, ours = os.pipe()
                closing.callback(os.close, stdin)
                self.stdin = os.fdopen(ours, "wb")
            if stdout == subprocess.DEVNULL:
                stdout = closing.enter_context(Path(os.devnull).open("wb"))
            files = [
                one if isinstance(one, int) else one.fileno() for one in (stdin, stdout, stderr, *pass_fds)
            ]
            request = [command, dict(env), str(cwd or Path.cwd()), [0, 1, 2, *pass_fds], os.getpid()]
            socket.send_fds(self._server, [json.dumps(request).encode()], files)
        self.pid = int(self._server.recv(MOST_BYTES))

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            ending = select.poll()
            ending.register(self._server, select.POLLIN)
            if not ending.poll(None if timeout is None else 1000 * timeout):
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = int(self._server.recv(MOST_BYTES, socket.MSG_PEEK))  # two threads may ask
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __del__(self):
        self._server.close()


def _socket():
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _surroundings():
    namespaces = (Path("/proc/self/ns", kind).readlink() for kind in ("mnt", "net", "pid", "user"))
    return ",".join(map(str, [os.geteuid(), *namespaces]))


def _await_request(*listeners):
    """A server ends with its standard input."""
    if sys.stdin in select.select([sys.stdin, *listeners], [], [])[0]:
        os._exit(0)


def _own_listener(of_peers, with_torch):
    """Two servers return from here. Peers are forked only once learners can be, or one would freeze."""
    _await_request(of_peers, with_torch)
    gc.disable()
    list(map(import_module, IMPORTS["peers"]))
    until_imported, importing = os.pipe()
    if serves_peers := os.fork():
        os.close(importing)
        os.read(until_imported, 1)
    else:
        list(map(import_module, IMPORTS["torch"]))
        os.close(importing)
    os.close(until_imported)
    gc.freeze()
    gc.enable()
    (with_torch if serves_peers else of_peers).close()
    return of_peers if serves_peers else with_torch


def _forked_for_a_request(listener):
    """Only a fork returns. Its parent, which is forked first, tells the caller its id and its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        _await_request(listener)
        with listener.accept()[0] as caller:
            if os.fork():
                continue
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            request, files, *_ = socket.recv_fds(caller, MOST_BYTES, MOST_FILES)
            if not (pid := os.fork()):
                return files, *json.loads(request)
            list(map(os.close, files))
            with suppress(OSError):  # the caller was killed
                caller.send(b"%d" % pid)
                caller.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)


def _run(files, command, environment, folder, numbers, caller):
    Path("/proc/self/comm").write_text(name_of_forks(caller))
    os.setpgid(0, 0)
    spare = max(*files, *numbers) + 1
    for place, file in enumerate(files):  # out of each other's way first
        os.dup2(file, spare + place)
        os.close(file)
    for place, number in enumerate(numbers):
        os.dup2(spare + place, number)
        os.close(spare + place)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.orig_argv, sys.argv = command, command[3:]
    if command[1:5] == PEER:
        reload(sys.modules["sitecustomize"])
    runpy.run_module(command[3], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _run(*_forked_for_a_request(_own_listener(*(socket.socket(fileno=int(one)) for one in sys.argv[1:]))))
