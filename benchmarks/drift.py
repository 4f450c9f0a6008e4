"""How soon drift is flagged, and how often ordinary texts are taken for it.

    python -m benchmarks.drift DATA_DIR [CASE...] [--rows test|validation]

DATA_DIR holds the training and test files of banking, emotion and tags. One peer solves a head, each text is
answered once, and streams are drawn from those answers. The cases are:
  banking  15 intents are left out of training, and are the new texts
  private  the same under --epsilon 3, so that the first texts are the baseline
  few      the same with 500 rows, of which about 50 validate
  emotion  the new texts are Banking77's
  tags     NLU++ banking, and the new texts are tweets

The rule was chosen with `--rows validation`, which reads no test file.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import fedp2p
from benchmarks.decisions import LEFT_OUT, rows_of
from benchmarks.federations import trained
from benchmarks.records import case_parser, measured
from fedp2p.answers import Asking, answers_for, gists_of
from fedp2p.data.dataset import Dataset
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.serving.predictor import Predictor
from fedp2p.serving.served import Servable
from fedp2p.status.drift import FIRST_TEXTS, DriftWatch
from fedp2p.storage.versions import VersionStore
from fedp2p.tasks.classifier.scores.profile import ScoreProfile

CASES = ("banking", "private", "few", "emotion", "tags")
NEW_TEXTS, FEW_ROWS = 600, 500
ORDINARY_TEXTS = 1000  # at most, but for the first case
NEW_SHARE, WITHIN, PATIENCE = 0.2, 300, 2000
STREAMS = 200
LONG_STREAMS, LONG_TEXTS = 20, 1_000_000  # for the first case only


def answered(data: Path, case: str, split: str) -> dict[str, Any]:
    """The model's folder, then the best score and the strangeness of each ordinary and each new text."""
    name = "train" if split == "validation" else "test"
    if case in ("emotion", "tags"):
        train, other = (_rows(data, case, one) for one in ("train", name))
        ordinary, new = (
            other.texts,
            rows_of(data, f"{'emotion' if case == 'tags' else 'banking'}-{name}").texts,
        )
    else:
        train, other = rows_of(data, "banking-train"), rows_of(data, f"banking-{name}")
        unseen = Random(0).sample(sorted(set(train.labels)), LEFT_OUT)
        train = train.select([row for row, label in enumerate(train.labels) if label not in unseen])
        ordinary, new = (
            [
                text
                for text, label in zip(other.texts, other.labels, strict=True)
                if (label in unseen) == is_new
            ]
            for is_new in (False, True)
        )
    plan = {"private": {"epsilon": 3.0}, "tags": {"multi_label": True}}.get(case, {})
    if split == "validation":
        ordinary = train.select(split_for_validation(train, private=case == "private")[1].tolist()).texts
    if case == "few":
        train = train.select(Random(0).sample(range(len(train.texts)), FEW_ROWS))
        ordinary = sorted(set(ordinary) - set(train.texts))
    folder = trained(f"drift-{case}", [train], tune="head", **plan)[0] / "peer1"
    model = fedp2p.load(folder)
    if case != CASES[0] and len(ordinary) > ORDINARY_TEXTS:
        ordinary = Random(0).sample(ordinary, ORDINARY_TEXTS)
    pools = {"ordinary": ordinary, "new": Random(0).sample(new, min(NEW_TEXTS, len(new)))}
    return {"folder": str(folder)} | {pool: _summaries(model, texts) for pool, texts in pools.items()}


def _summaries(model: Predictor, texts: list[str]) -> list[tuple[float, bool]]:
    scores = model.scores(texts)
    return [(one.score, one.strange) for one in gists_of(texts, answers_for(texts, scores, Asking()), scores)]


def _rows(data: Path, task: str, name: str) -> Dataset:
    if task == "tags":
        return read_dataset([data / f"tags-{name}.jsonl"], Reading(multi_label=True))
    return rows_of(data, f"{task}-{name}")


def replayed(data: Path, case: str, split: str) -> dict[str, Any]:
    answers = measured("drift-answers", f"{case} {split}", partial(answered, data, case, split))
    version = VersionStore(Path(answers["folder"])).open()
    assert version is not None
    profile, random = Servable.of(version, "auto").about.profile, Random(0)
    ordinary, new = answers["ordinary"], answers["new"]

    def stream(new_share: float) -> Iterator[tuple[float, bool]]:
        while True:
            yield random.choice(new if random.random() < new_share else ordinary)

    def after(texts: int, streams: int) -> dict[str, Any]:
        """New texts come after so many ordinary ones. Once they are flagged, they stop."""
        false_alarms, raised, cleared = 0, [], []
        for _ in range(streams):
            watch, had_alarm = DriftWatch(profile), False
            for score, strange in random.choices(ordinary, k=texts):
                watch.note(score, strange)
                had_alarm |= watch.drifted
            false_alarms += had_alarm
            if not watch.drifted:
                raised.append(_until(watch, stream(NEW_SHARE), drifted=True))
                cleared += [_until(watch, stream(0), drifted=False)] if watch.drifted else []
        return {
            "false_alarms": f"{false_alarms} of {streams}",
            f"flagged_within_{WITHIN}": f"{sum(one <= WITHIN for one in raised)} of {len(raised)}",
            "median_texts_to_flag": median(raised) if raised else None,
            "median_texts_to_clear": median(cleared) if cleared else None,
        }

    alarms = sum(_alarms(profile, random.sample(ordinary, len(ordinary))) for _ in range(STREAMS))
    result = {
        "validation_rows": profile and profile.rows,
        f"false_alarms_in_all_{len(ordinary)}_rows": f"{alarms} of {STREAMS}",
        "from the start": after(0, STREAMS),
        f"after {2 * FIRST_TEXTS}": after(2 * FIRST_TEXTS, STREAMS),
    }
    return result | ({f"after {LONG_TEXTS}": after(LONG_TEXTS, LONG_STREAMS)} if case == CASES[0] else {})


def _until(watch: DriftWatch, texts: Iterator[tuple[float, bool]], *, drifted: bool) -> float:
    """How many texts it takes."""
    for count in range(1, PATIENCE + 1):
        watch.note(*next(texts))
        if watch.drifted == drifted:
            return count
    return float("inf")


def _alarms(profile: ScoreProfile | None, texts: list[tuple[float, bool]]) -> bool:
    watch = DriftWatch(profile)
    for score, strange in texts:
        watch.note(score, strange)
        if watch.drifted:
            return True
    return False


def main() -> None:
    parser = case_parser(__doc__, CASES)
    parser.add_argument("--rows", choices=["test", "validation"], default="test")
    arguments = parser.parse_args()
    for case in arguments.cases:
        replay = partial(replayed, arguments.data, case, arguments.rows)
        print(case, json.dumps(measured("drift", f"{case} {arguments.rows}", replay), indent=1), flush=True)


if __name__ == "__main__":
    main()
