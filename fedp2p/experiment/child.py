"""A cell's process: a job on standard input, progress on standard error, the result on standard output."""

import logging
import os
import signal
import sys
import traceback

import msgspec

from fedp2p.errors import Failure
from fedp2p.experiment.job import Job, Result
from fedp2p.machine.resources import exit_with_parent, lasting_objects


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a plug-in may print
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
    exit_with_parent()
    logging.basicConfig(level=logging.ERROR, format="%(message)s")
    logging.getLogger("fedp2p.experiment").setLevel(logging.INFO)
    answer.write(msgspec.json.encode(_result(job)))
    answer.close()
    sys.stdout.flush()
    os._exit(0)


def _result(job: Job) -> Result:
    with lasting_objects():
        from fedp2p.experiment.cell import run_cell
        from fedp2p.learner.device import tune_process  # imports torch
    tune_process()
    try:
        return run_cell(job)
    except Failure as failure:
        return Result(error=str(failure))
    except Exception as error:  # most likely in a plug-in
        last = traceback.extract_tb(error.__traceback__)[-1]
        return Result(error=f"{type(error).__name__}: {error} (at {last.filename}:{last.lineno})")


if __name__ == "__main__":
    main()
