"""Gives the tests' peer processes noise and weights that repeat, so that no test passes by luck.

It also has processes forked where that is quicker than starting them.
Python imports this at its start, once conftest.py has put the folder on PYTHONPATH.
"""

import os
import subprocess
import sys

import forks

subprocess.Popen = forks.Popen

# asyncio can wait only for a child of its own, so this process stands in for the cell's.
if sys.orig_argv[1:] == forks.CELL and forks.are_served():
    os._exit(forks.Fork(sys.orig_argv, os.environ).wait())

if sys.orig_argv[1:5] == forks.PEER:
    from random import Random

    from fedp2p.privacy.budget import gaussian_noise
    from fedp2p.privacy.masks import Masker
    from fedp2p.protocol.sums.source import TermSource

    name = next((word for word in sys.orig_argv if word.startswith("--name=")), "")
    noise = Random(name)
    TermSource.secret_draws = lambda _, count: gaussian_noise(count, noise)
    Masker.secret_number = lambda *_: Random(name).getrandbits(63)
