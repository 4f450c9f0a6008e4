"""Gives the tests' peer processes noise and weights that repeat, so that no test passes by luck.

Python imports this at its start, once conftest.py has put the folder on PYTHONPATH.
"""

import sys

if sys.orig_argv[1:5] == ["-P", "-m", "fedp2p", "peer"]:
    from random import Random

    from fedp2p.privacy.budget import gaussian_noise
    from fedp2p.privacy.masks import Masker
    from fedp2p.protocol.sums.source import TermSource

    name = next((word for word in sys.orig_argv if word.startswith("--name=")), "")
    noise = Random(name)
    TermSource.secret_draws = lambda _, count: gaussian_noise(count, noise)
    Masker.secret_number = lambda *_: Random(name).getrandbits(63)
