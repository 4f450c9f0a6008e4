"""What every entrant is given: the rows, their shards, the encoder and the limits."""

import json
import os
import sys
import time
from argparse import SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.race.environments import DEFAULT_FOLDER, Environment
from benchmarks.race.rivals.orders import Orders
from fedp2p.config.plan import DEFAULT_MODEL, MAX_LENGTH
from fedp2p.data.dataset import Dataset
from fedp2p.data.partition import Split, partition
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.learner.encoder import pretrained
from tests.harness.lan import beside_lan, require_private_lan

ALPHA = 0.1
TARGET_ACCURACY = 0.92
MOST_ROUNDS = 5_000


def course_parser(description: str, limit_s: float) -> ArgumentParser:
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of banking-train.csv and banking-test.csv")
    parser.add_argument("--limit", type=float, default=limit_s, help="in seconds (default: %(default)g)")
    parser.add_argument("--seed", type=int, default=0, help="of the shards")
    parser.add_argument("--peers", type=int, default=5)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a BERT or RoBERTa")
    parser.add_argument("--max-tokens", type=int, default=MAX_LENGTH, help="for the other systems")
    parser.add_argument("--prompt", default="query: ", help="goes before the other systems' texts")
    parser.add_argument("--environments", type=Path, default=DEFAULT_FOLDER, metavar="DIR")
    parser.add_argument("--on-lan", action="store_true", help=SUPPRESS)
    return parser


class Course:
    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        self.train_file, self.test_file = (
            arguments.data.resolve() / f"banking-{part}.csv" for part in ("train", "test")
        )

    @cached_property
    def train(self) -> Dataset:
        return read_dataset([self.train_file], Reading())

    @cached_property
    def test(self) -> Dataset:
        return read_dataset([self.test_file], Reading())

    @property
    def name(self) -> str:
        """For records. It leaves the seed out, so one tuning serves every seed."""
        given = self.arguments
        return f"{len(self.train.texts)} rows, {given.peers} peers, {given.model} {given.prompt!r}"

    def environment(self, system: str) -> Environment:
        return Environment(self.arguments.environments, system)

    def enter_private_lan(self, module: str, systems: Iterable[str]) -> None:
        """Downloads what is missing, and then starts this command again where it can't reach out."""
        hosts = self.arguments.peers + 1
        if not self.arguments.on_lan:
            for file in (self.train_file, self.test_file):
                if not file.is_file():
                    sys.exit(f"there is no {file}")
            pretrained.locate(self.arguments.model)
            for system in systems:
                self.environment(system).install()
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start would time the compiler
            command = beside_lan(hosts, sys.executable, "-m", module, *sys.argv[1:], "--on-lan")
            os.execvp(command[0], command)
        require_private_lan(hosts)

    def shards(self, rows: Dataset) -> list[Dataset]:
        return partition(rows, Split(self.arguments.peers, "dirichlet", ALPHA), self.arguments.seed)

    def orders(self, folder: Path, shards: list[Dataset], test: Dataset, **rest: Any) -> Orders:
        """Writes the very texts that fedp2p reads into `folder`."""
        names = sorted({*self.train.labels, *test.labels})
        files = [folder / f"rows{number}.json" for number in range(len(shards) + 1)]
        for file, rows in zip(files, [test, *shards], strict=True):
            texts = [self.arguments.prompt + text for text in rows.texts]
            file.write_text(json.dumps(list(zip(texts, map(names.index, rows.labels), strict=True))))
        return Orders(
            encoder=str(pretrained.locate(self.arguments.model)),
            max_tokens=self.arguments.max_tokens,
            labels=len(names),
            target=TARGET_ACCURACY,
            limit_s=self.arguments.limit,
            rounds=vars(self.arguments).get("rounds", MOST_ROUNDS),
            began=time.time(),
            shards=list(map(str, files[1:])),
            test=str(files[0]),
            **rest,
        )
