"""The frozen pass against this machine's matrix-multiply rate. The machine should be otherwise idle.

    python -m benchmarks.frozen_pass DATA_DIR [THREADS...]

Short stretches of each alternate, so that a neighbour's load falls on both alike.
"""

import os
import subprocess
import sys
import time

from benchmarks.records import case_parser
from fedp2p.config.plan import draft
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.architecture import Architecture
from fedp2p.learner.process.environment import child_environment
from fedp2p.machine.resources import cores

SIDE = 2048
PRODUCTS = 5
STRETCH_ROWS = 250
STRETCHES = 4


def useful_operations(architecture: Architecture, tokens: int) -> float:
    """Dense products on real tokens alone."""
    layer = 2 * architecture.width * (4 * architecture.width + 2 * architecture.inner_width)
    return layer * architecture.depth * tokens


def rates(texts: list[str], threads: int) -> tuple[float, float]:
    """Operations a second: of the frozen pass, with tokenizing and caching, and of square products."""
    import torch

    from fedp2p.learner.device import has_fast_bfloat16, tune_process
    from fedp2p.learner.encoder.tokenizer import FolderTokenizer
    from fedp2p.learner.encoder.tokens import TextReader
    from fedp2p.learner.process.channel import SharedCounters
    from fedp2p.learner.settings import LearnerSettings
    from fedp2p.learner.worker import worker_for
    from fedp2p.tasks.choice import built_in_task

    tune_process()
    torch.set_num_threads(threads)
    plan = draft({"pooling": "mean"})
    folder = pretrained.locate(plan.model)
    worker = worker_for(built_in_task(plan), folder, "", LearnerSettings(device="cpu"), SharedCounters())
    texts = list(dict.fromkeys(texts))[: STRETCHES * STRETCH_ROWS]
    tokens = sum(map(len, map(TextReader(FolderTokenizer.read(folder), plan.max_length).tokens, texts)))
    square = torch.randn(SIDE, SIDE, dtype=torch.bfloat16 if has_fast_bfloat16(torch.device("cpu")) else None)
    worker.prepare_test([])
    pass_s = product_s = 0.0
    for first in range(0, len(texts), STRETCH_ROWS):
        began = time.perf_counter()
        worker.prepare_test(texts[first : first + STRETCH_ROWS])
        between = time.perf_counter()
        for _ in range(PRODUCTS):
            torch.mm(square, square)
        pass_s, product_s = pass_s + between - began, product_s + time.perf_counter() - between
    operations = useful_operations(Architecture.read(folder), tokens)
    return operations / pass_s, STRETCHES * PRODUCTS * 2 * SIDE**3 / product_s


def main() -> None:
    arguments = case_parser(__doc__, ["1", str(cores())]).parse_args()
    if not child_environment().keys() <= os.environ.keys():  # some of it is read only at start-up
        command = [sys.executable, "-m", "benchmarks.frozen_pass", *sys.argv[1:]]
        sys.exit(subprocess.call(command, env=child_environment()))
    texts = read_dataset([arguments.data / "depression-train.csv"], Reading()).texts
    for threads in arguments.cases:
        frozen, products = rates(texts, int(threads))
        print(
            f"threads {threads}: {frozen / 1e9:.0f} of {products / 1e9:.0f} GFLOPS, {frozen / products:.0%}"
        )


if __name__ == "__main__":
    main()
