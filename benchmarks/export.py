"""How far the stock transformers pipeline, on an exported folder, is from `fedp2p predict`.

    python -m benchmarks.export [--model NAME]... [--tune head|lora|full]...

Each case trains briefly on forty rows of the built-in sample, and classifies its test rows.
"""

import argparse
import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import transformers

from benchmarks.quality import fedp2p_json
from benchmarks.records import measured
from fedp2p.config.plan import DEFAULT_MODEL
from fedp2p.data.dataset import SAMPLE_TEST
from fedp2p.data.reading import read_texts
from fedp2p.storage.checkpoint import NEWEST, read_checkpoint
from tests.harness.federation import few_sample_rows, scratch_folder

MODELS = [DEFAULT_MODEL, "google-bert/bert-base-uncased", "FacebookAI/roberta-base"]
TUNES = ["head", "lora", "full"]


def trained(folder: Path, model: str, tune: str) -> tuple[Path, int]:
    """A state folder, and its model's round. A run that keeps its solved head would test no merging."""
    flags = ["--data", few_sample_rows(folder), "--peers", 1, "--model", model, "--tune", tune, "--epochs", 1]
    for start in ("solved", "zero"):
        fedp2p_json("demo", *flags, "--start", start, "--out", folder / start)
        state_dir = folder / start / "peer1"
        checkpoint = read_checkpoint(state_dir / NEWEST)
        assert checkpoint is not None
        metrics = checkpoint.state.scoring.served
        if metrics and (metrics.round > 1 or start == "zero"):
            assert tune == "head" or checkpoint.state.model.body.any(), "the encoder did not change"
            return state_dir, metrics.round
    raise AssertionError("no trained model was served")


def compare(model: str, tune: str) -> dict[str, Any]:
    texts = read_texts(SAMPLE_TEST, None)
    with scratch_folder() as folder:
        state_dir, served_round = trained(folder, model, tune)
        exported = str(folder / "exported")
        export = [sys.executable, "-m", "fedp2p", "export", exported, f"--state-dir={state_dir}"]
        subprocess.run(export, check=True, stdout=sys.stderr)
        ours = fedp2p_json("predict", "--data", SAMPLE_TEST, "--state-dir", state_dir)
        stock = transformers.pipeline("text-classification", exported)(texts, batch_size=16)
    pairs = list(zip(ours, stock, strict=True))
    return {
        "served_round": served_round,
        "texts": len(pairs),
        "same_labels": sum(one["label"] == other["label"] for one, other in pairs),
        "largest_difference": max(abs(one["score"] - other["score"]) for one, other in pairs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append")
    parser.add_argument("--tune", action="append", choices=TUNES)
    arguments = parser.parse_args()
    for model, tune in product(arguments.model or MODELS, arguments.tune or TUNES):
        result = measured("export", f"{model} {tune}", partial(compare, model, tune))
        print(
            f"{model} --tune {tune}, after round {result['served_round']}: {result['same_labels']} of "
            f"{result['texts']} labels the same, scores within {result['largest_difference']:.1e}",
            flush=True,
        )


if __name__ == "__main__":
    main()
