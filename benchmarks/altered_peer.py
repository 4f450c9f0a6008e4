"""Runs a peer whose updates are multiplied. A launcher: FACTOR PYTHON -P -m fedp2p peer ..."""

import sys
from unittest.mock import patch

from fedp2p.algorithms.model import Floats
from fedp2p.cli.main import run_command
from fedp2p.protocol.state.state import State
from fedp2p.protocol.sums.source import Portion, TermSource

if __name__ == "__main__":
    factor, words = sys.argv[1], sys.argv[sys.argv.index("peer") :]
    honest_update = TermSource.update

    async def multiplied_update(source: TermSource, state: State, portion: Portion) -> Floats:
        return await honest_update(source, state, portion) * float(factor)

    with patch.object(TermSource, "update", multiplied_update):
        run_command(words)
