"""`fedp2p export`: write the model as a Hugging Face folder."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedp2p.cli.flags.saved_model import SavedModel, add_model_flags, load_model
from fedp2p.errors import BadInput, printable
from fedp2p.learner.process.client import ModelCard
from fedp2p.privacy.statement import model_guarantee, statement


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    add_model_flags(parser, from_url=False)


def run(arguments: Namespace) -> None:
    folder: Path = arguments.folder
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} exists and is not an empty folder: name a new one, or delete it first")
    note = asyncio.run(_export(load_model(arguments), folder.absolute()))
    print(printable(f"Wrote {folder}"))
    usage = f'Load it with transformers.pipeline("text-classification", {str(folder)!r}, truncation=True)'
    print(printable(note or usage), file=sys.stderr)


async def _export(saved: SavedModel, folder: Path) -> str | None:
    provenance, progress = saved.checkpoint.provenance, saved.checkpoint.state.progress
    plan = provenance.plan
    base_model = Path(plan.model).name if Path(plan.model).is_absolute() else plan.model  # no local path
    privacy = statement(
        plan,
        provenance.disclosure,
        closed=None if provenance.key is None else bool(provenance.key),
        has_data=provenance.has_data,
        epsilon_spent=provenance.epsilon_spent,
    )
    guarantee = model_guarantee(plan, None if progress.origin.inherited else progress.epsilon)
    card = ModelCard(base_model, plan.federation, progress.served_metrics, guarantee, privacy.notes)
    async with saved.learner() as learner:
        return await learner.export(saved.model, folder, card)
