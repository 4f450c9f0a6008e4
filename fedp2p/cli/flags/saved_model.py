"""The model in a state folder, for `predict`, `evaluate` and `export`."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from fedp2p.algorithms.model import Floats, Model
from fedp2p.cli.flags.machine import add_machine_flags
from fedp2p.errors import BadInput, printable
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.process.client import LearnerProcess, LearnerSettings
from fedp2p.storage import registry
from fedp2p.storage.checkpoint import NEWEST, PREVIOUS, Checkpoint, read_checkpoint
from fedp2p.storage.files import Damaged

T = TypeVar("T")
BATCH_TEXTS = 256


@dataclass(frozen=True)
class SavedModel:
    model: Model
    checkpoint: Checkpoint
    arguments: Namespace

    @asynccontextmanager
    async def learner(self) -> AsyncIterator[LearnerProcess]:
        provenance = self.checkpoint.provenance
        name = self.arguments.model or provenance.plan.model
        folder = pretrained.locate(name)
        reads_alike = provenance.reading_digest in (None, pretrained.reading_digest(folder))
        if pretrained.digest(folder) != provenance.model_digest or not reads_alike:
            raise BadInput(
                f"{name} is not the encoder that this model was trained on: name that one with --model"
            )
        settings = LearnerSettings(None, self.arguments.device, self.arguments.threads)
        process = LearnerProcess(provenance.plan, folder, settings)
        try:
            await process.start()
            yield process
        finally:
            await process.close()

    def classify(self, texts: Sequence[str], take: Callable[[Floats], None]) -> None:
        """`take` gets each batch's probabilities in turn, since all of them may not fit in memory."""

        async def classify() -> None:
            async with self.learner() as learner:
                starts = with_progress(
                    range(0, len(texts), BATCH_TEXTS), -(-len(texts) // BATCH_TEXTS), len(texts)
                )
                for at in starts:
                    take(await learner.predict(self.model, texts[at : at + BATCH_TEXTS]))

        asyncio.run(classify())


def add_model_flags(parser: ArgumentParser, from_url: bool) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--state-dir", type=Path, metavar="DIR", help="default: this machine's newest")
    if from_url:
        source.add_argument("--from", dest="url", metavar="URL", help="a running peer's status address")
    parser.add_argument("--model", metavar="NAME_OR_DIR", help="the pretrained encoder, if it has moved")
    add_machine_flags(parser)


def load_model(arguments: Namespace) -> SavedModel:
    folders = [arguments.state_dir] if arguments.state_dir else _newest_first()
    for folder in folders:
        checkpoint = _checkpoint_in(folder)
        if checkpoint and checkpoint.state.served:
            unfinished = (
                ""
                if checkpoint.state.done and not checkpoint.state.progress.failure
                else ", the best so far of an unfinished run"
            )
            print(printable(f"Using the model in {folder}{unfinished}"), file=sys.stderr)
            return SavedModel(checkpoint.state.served, checkpoint, arguments)
    where = f"in {arguments.state_dir}" if arguments.state_dir else "on this machine"
    raise BadInput(
        f"there is no trained model {where}: run `fedp2p peer` or `fedp2p demo`, or check --state-dir"
    )


def with_progress(items: Iterable[T], total: int, texts: int) -> Iterable[T]:
    console = Console(stderr=True)
    return track(items, f"Classifying {texts:,} texts", total, console=console, disable=texts <= BATCH_TEXTS)


def _newest_first() -> list[Path]:
    saved_at = {}
    for folder in registry.state_dirs():
        for name in (PREVIOUS, NEWEST):  # in the middle of a save there is only the previous one
            with suppress(OSError):
                saved_at[folder] = (folder / name).stat().st_mtime
    return sorted(saved_at, key=lambda folder: -saved_at[folder])


def _checkpoint_in(folder: Path) -> Checkpoint | None:
    for name in (NEWEST, PREVIOUS):
        try:
            if checkpoint := read_checkpoint(folder / name):
                return checkpoint
        except Damaged as error:
            print(printable(f"Passing over {folder / name}, which is damaged: {error}"), file=sys.stderr)
    return None
