import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from fedp2p.machine.stall import Stall

ONE_CORE = """
import os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
"""
SPIN = "print(flush=True)\nwhile True: pass"
SPIN_IN_A_THREAD = f"import threading; threading.Thread(target=exec, args=[{SPIN!r}]).start()"
SPIN_IN_A_CHILD = f"""
import os, signal
if child := os.fork():
    signal.signal(signal.SIGTERM, lambda *_: os.kill(child, signal.SIGKILL))
    os.wait()
else:
    exec({SPIN!r})
"""


@pytest.fixture
def start():
    """Programs that all share one core."""
    with ExitStack() as stack:

        def started(code):
            child = subprocess.Popen([sys.executable, "-S", "-c", ONE_CORE + code], stdout=subprocess.PIPE)
            stack.enter_context(child)
            stack.callback(child.send_signal, signal.SIGCONT)
            stack.callback(child.terminate)
            child.stdout.readline()
            return child.pid

        yield started


def watched(pid, seconds=0.3):
    stall = Stall(pid)
    while stall.own_s + stall.starved_s < seconds:
        time.sleep(0.05)
        stall.look()
    return stall


@pytest.mark.parametrize("code", [SPIN, SPIN_IN_A_THREAD, SPIN_IN_A_CHILD], ids=["itself", "thread", "child"])
def test_a_process_that_shares_its_core_is_starved(start, code):
    start(SPIN)
    assert watched(start(code)).starved_s > 0


def test_a_stopped_process_is_not_starved(start):
    os.kill(pid := start(SPIN), signal.SIGSTOP)
    os.waitpid(pid, os.WUNTRACED)
    assert watched(pid).starved_s == 0
