"""How soon drift is flagged, and how often ordinary texts are taken for it.

    python -m benchmarks.drift DATA_DIR [CASE...] [--rows test|validation]

DATA_DIR holds the training and test files of banking, emotion and tags. One peer solves a head, each text is
answered once, and streams are drawn from those answers. The cases are:
  banking  15 intents are left out of training, and are the new texts
  few      the same answers, with a baseline of only 100 validation rows
  none     the same with no validation rows, as under --epsilon, so that the first texts are the baseline
  tags     NLU++ banking, and the new texts are tweets
  tuned    as banking, with the five skewed peers and default flags of benchmarks.decisions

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
from benchmarks.decisions import LEFT_OUT, SKEWED, rows_of
from benchmarks.federations import trained
from benchmarks.records import OUT, case_parser, measured
from fedp2p.answers import Asking, answers_for, gists_of
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.partition import partition
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.serving.predictor import Predictor
from fedp2p.serving.served import Servable
from fedp2p.status.drift import FIRST_TEXTS, DriftWatch
from fedp2p.storage.versions import VersionStore
from fedp2p.tasks.classifier.scores.profile import ScoreProfile

CASES = ("banking", "few", "none", "tags", "tuned")
NEW_TEXTS, FEW_ROWS = 600, 100
NEW_SHARE, WITHIN, PATIENCE = 0.2, 300, 2000
STREAMS = 200
LONG_STREAMS, LONG_TEXTS = 20, 1_000_000  # for the first case only


def answered(data: Path, task: str, split: str) -> dict[str, Any]:
    """The model's folder, then the best score and the strangeness of each ordinary and each new text."""
    name, has_tags = "train" if split == "validation" else "test", task == "tags"
    if has_tags:
        reading = Reading(multi_label=True)
        train, other = (read_dataset([data / f"tags-{one}.jsonl"], reading) for one in ("train", name))
        ordinary, new = other.texts, rows_of(data, f"emotion-{name}").texts
    else:
        train, other = rows_of(data, "banking-train"), rows_of(data, f"banking-{name}")
        unseen = Random(0).sample(sorted(set(train.labels)), LEFT_OUT)
        train = train.select([row for row, label in enumerate(train.labels) if label not in unseen])
        pairs = list(zip(other.texts, other.labels, strict=True))
        ordinary = [text for text, label in pairs if label not in unseen]
        new = [text for text, label in pairs if label in unseen]
    if split == "validation":
        ordinary = train.select(split_for_validation(train)[1].tolist()).texts
    folder = OUT / ("new-intents" if task == "tuned" else f"drift-{task}") / "peer1"
    if not VersionStore(folder).kept():
        plan: dict[str, Any] = {"tune": "head", "multi_label": True} if has_tags else {"tune": "head"}
        shards, plan = (partition(train, SKEWED, 0), {}) if task == "tuned" else ([train], plan)
        trained(folder.parent.name, shards, **plan)
    model = fedp2p.load(folder)
    pools = {"ordinary": ordinary, "new": Random(0).sample(new, min(NEW_TEXTS, len(new)))}
    return {"folder": str(folder)} | {pool: _summaries(model, texts) for pool, texts in pools.items()}


def _summaries(model: Predictor, texts: list[str]) -> list[tuple[float, bool]]:
    scores = model.scores(texts)
    return [(one.score, one.strange) for one in gists_of(texts, answers_for(texts, scores, Asking()), scores)]


def replayed(data: Path, case: str, split: str) -> dict[str, Any]:
    task, random = case if case in ("tags", "tuned") else "banking", Random(0)

    def answers_on(rows: str) -> Any:
        return measured("drift-answers", f"{task} {rows}", partial(answered, data, task, rows))

    answers = answers_on(split)
    version = VersionStore(Path(answers["folder"])).open()
    assert version is not None
    profile = None if case == "none" else Servable.of(version, "auto").about.profile
    if case == "few":
        scores, strange = zip(*random.sample(answers_on("validation")["ordinary"], FEW_ROWS), strict=True)
        profile = ScoreProfile.of(scores, sum(strange))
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
