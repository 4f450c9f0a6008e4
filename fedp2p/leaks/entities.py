"""The attack on a model of entities: it may be surer of those that it trained on."""

import numpy as np

from fedp2p.data.dataset import Dataset
from fedp2p.data.spelling import as_spelt_in
from fedp2p.leaks.findings import Findings
from fedp2p.leaks.report import LeakFinding, SumsFinding
from fedp2p.leaks.sums import Attempt
from fedp2p.serving.finder import Finder
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.entities.spans import split_spans
from fedp2p.tasks.entities.tags import tags_of

NO_SUMS = SumsFinding(
    attack="The sums",
    about="No attack on the sums is built for entities. That is no sign that they are safe: a member may be "
    "able to tell which words a step's pieces hold.",
)


def of_a_tagger(finder: Finder, rows: Dataset, training: int, show_text: bool) -> LeakFinding:
    """`rows` are the training rows, then the validation rows, and each has an entity."""
    kinds, everyone = finder.labels, np.arange(len(rows.texts))
    places = {own: kinds.index(kind) for own, kind in as_spelt_in(kinds, rows.label_counts()).items()}
    doubts = []
    for tagged, entry in zip(finder.tagged(rows.texts), rows.labels, strict=True):
        tags = tags_of(split_spans(entry), tagged.words, places)
        chances = tagged.chances[tags > 0, tags[tags > 0]].astype(np.float64)
        doubts.append(-np.log(chances + 1e-30).sum() / max(1, len(chances)))
    marks = Truth(kinds, rows.tags(), [True] * len(kinds)).marks()[0]
    about = "How sure it is of the entities in training rows, against those in validation rows."
    attempt = Attempt(everyone, everyone < training, -np.array(doubts))
    return Findings(kinds, rows, training, marks, show_text).finding("The shared model", about, [attempt])
