"""Spans from tags, their scores, and what `redact` makes of them."""

import numpy as np
import pytest
from nervaluate.evaluator import Evaluator

from fedp2p.config.plan import Plan, draft
from fedp2p.data.dataset import Dataset
from fedp2p.errors import BadInput
from fedp2p.export.manifest import About
from fedp2p.serving import finder as finding
from fedp2p.serving.finder import Finder
from fedp2p.tasks.entities.model import MIDDLES, Reliability, Tagger
from fedp2p.tasks.entities.redaction import removals, without
from fedp2p.tasks.entities.spans import Span, join_spans
from fedp2p.tasks.entities.tagged import Entity, Tagged
from fedp2p.tasks.entities.tags import tag_names
from fedp2p.tasks.entities.tally import SpanTally, spans_decided_rightly
from fedp2p.tasks.entities.task import Entities
from fedp2p.tasks.entities.words import words

KINDS = ("date", "name", "place")
TAGS = tag_names(KINDS)


def tagged(text, *tags, parts=None):
    """A tag is a name, or a name and its chance. The rest of the chance is that of being outside."""
    chances = np.zeros((len(tags), len(TAGS)), np.float32)
    for row, tag in zip(chances, tags, strict=True):
        name, chance = tag if isinstance(tag, tuple) else (tag, 1.0)
        row[0] = 1 - chance
        row[TAGS.index(name)] += chance
    return Tagged(text, np.array(parts or words(text), np.intp).reshape(-1, 2), chances)


def tally_of(texts, spans, annotated=(True, True, True), mistakes=None):
    rows = Dataset([one.text for one in texts], [join_spans(one) for one in spans], multi_label=True)
    return SpanTally.of(KINDS, texts, rows, annotated, mistakes)


def random_rows(random, count):
    """Pairs of right tags and given ones, which differ here and there."""
    for _ in range(count):
        due = []
        while len(due) < 12:
            kind = random.choice(KINDS)
            due += ["O"] if random.random() < 0.5 else [f"B-{kind}", *[f"I-{kind}"] * random.integers(3)]
        yield due, [str(random.choice(TAGS)) if random.random() < 0.15 else tag for tag in due]


def spans_in(tags):
    """Of a text of one-letter words, read as the CoNLL script reads tags."""
    spans = []
    for place, (before, tag) in enumerate(zip(["O", *tags], tags, strict=False)):
        if tag[0] == "I" and before[2:] == tag[2:]:
            spans[-1] = spans[-1]._replace(end=2 * place + 1)
        elif tag != "O":
            spans.append(Span(2 * place, 2 * place + 1, tag[2:]))
    return spans


def test_the_scores_are_those_of_an_independent_scorer():
    due, given = zip(*random_rows(np.random.default_rng(0), 300), strict=True)
    texts = [tagged(" ".join("x" * len(tags)), *tags) for tags in given]
    ours = tally_of(texts, map(spans_in, due)).metrics(0)

    def as_dicts(rows):
        return [[one._asdict() for one in spans_in(tags)] for tags in rows]

    theirs = Evaluator(as_dicts(due), as_dicts(given), tags=list(KINDS), loader="dict").evaluate()
    assert 0.5 < ours.micro_f1 < 0.9
    assert ours.micro_f1 == pytest.approx(theirs["overall"]["strict"].f1)
    for one in ours.classes:
        strict = theirs["entities"][one.label]["strict"]
        assert (one.precision, one.recall) == pytest.approx((strict.precision, strict.recall))


def test_tallies_add_up_to_that_of_the_pooled_rows():
    due, given = zip(*random_rows(np.random.default_rng(1), 40), strict=True)
    texts = [tagged(" ".join("x" * len(tags)), *((tag, 0.8) for tag in tags)) for tags in given]
    spans = list(map(spans_in, due))
    parts = tally_of(texts[:7], spans[:7]).counts + tally_of(texts[7:], spans[7:]).counts
    assert parts == pytest.approx(tally_of(texts, spans).counts)


def test_a_kind_that_nobody_looked_for_is_no_mistake_and_an_unknown_kind_is_missed():
    text = tagged("to Oslo in May by bus", "O", "B-place", "O", "B-date", "O", "O")
    due, mistakes = [Span(3, 7, "place"), Span(18, 21, "vehicle")], []
    scores = tally_of([text], [due], (False, True, True), mistakes).metrics(0)
    assert {one.label: (one.precision, one.rows) for one in scores.classes if one.rows} == {
        "place": (1, 1),
        "vehicle": (0, 1),
    }
    assert scores.micro_f1 == pytest.approx(2 / 3) and scores.loss == 0
    assert [(one.due, one.given) for one in mistakes] == [("vehicle", "")]
    assert tally_of([text], [due]).metrics(0).micro_f1 == 0.5
    assert tally_of([text], [due], (False, True, True)).reliability().at(0.02).lost == 0
    assert tally_of([text], [due]).reliability().at(0.02).lost > 0
    mistakes.clear()
    tally_of([text], [[Span(11, 14, "name")]], (False, True, False), mistakes)
    assert [(one.due, one.given) for one in mistakes] == [("name", "date")]


def test_scores_are_calibrated_to_how_often_a_span_is_exactly_right():
    sure, unsure = tagged("Oslo", ("B-place", 0.985)), tagged("Oslo", ("B-place", 0.72))
    right = [Span(0, 4, "place")]
    spans = [right] * 800 + [[]] * 200 + [right] * 300 + [[]] * 700
    reliability = tally_of([sure] * 1000 + [unsure] * 1000, spans).reliability()
    assert reliability.calibrated(0.985) == pytest.approx(0.8, abs=0.05)
    assert reliability.calibrated(0.72) == pytest.approx(0.3, abs=0.02)
    assert list(reliability.scores) == sorted(reliability.scores)
    assert SpanTally(KINDS).reliability().scores == pytest.approx(MIDDLES, abs=1e-4)


def test_redaction_takes_doubtful_words_and_never_part_of_one():
    parts = [(0, 4), (5, 7), (7, 10), (11, 16), (17, 19), (20, 23), (24, 28)]
    tags = "O", "O", ("I-place", 0.3), "B-place", ("I-place", 0.01), ("B-date", 0.05), "O"
    text = tagged("from Upper Hills in May 2020", *tags, parts=parts)
    assert without(text.text, removals(text, KINDS, 0.02)) == "from [place] in [date] 2020"
    assert without(text.text, removals(text, KINDS, 0.5)) == "from Upper [place] in May 2020"
    neighbours = tagged("Oslo May", "B-place", "B-date")
    assert without(neighbours.text, removals(neighbours, KINDS, 0.02)) == "[place] [date]"


def test_the_share_that_redaction_misses_is_of_what_it_really_leaves():
    text = tagged("in Upper Hills on Monday", "O", ("B-place", 0.03), "I-place", ("B-date", 0.1), "O")
    reliability = tally_of([text], [[Span(3, 14, "place"), Span(18, 24, "date")]]).reliability()
    assert without(text.text, removals(text, KINDS, 0.02)) == "in [place] Monday"
    low, high = reliability.at(0.02), reliability.at(0.3)
    assert (low.missed, low.partly_left, low.lost) == (6 / 16, 0.5, 0.5)
    assert (high.threshold, high.missed, high.partly_left, high.lost) == (0.5, 11 / 16, 1, 0)


def test_a_huge_text_is_read_in_parts_and_keeps_its_offsets(monkeypatch):
    monkeypatch.setattr(finding, "CHARS_AT_ONCE", 40)
    longest = []

    def tag(texts):
        longest.extend(map(len, texts))
        return [
            tagged(text, *("B-place" if text[a:b] == "Oslo" else "O" for a, b in words(text)))
            for text in texts
        ]

    finder = Finder(About(version="1", labels=KINDS, entities=Reliability()), tag)
    text = "😀 from Oslo\r\n" * 30 + "x" * 100 + " Oslo"
    long, blank, none = finder.predict([text, " ", "nothing"])
    assert [text[one.start : one.end] for one in long.entities] == ["Oslo"] * 31 and max(longest) <= 40
    assert (long.label, blank.entities, none.entities, none.label) == ("place", (), (), None)
    assert finder.redact([text, None]) == [text.replace("Oslo", "[place]"), ""]


def test_a_version_is_tried_on_the_spans_that_it_misses_and_those_that_it_makes_up():
    rows = Dataset(["Oslo or Rome"], [join_spans([Span(0, 4, "place")])], multi_label=True)
    right, made_up, other_kind = Entity(0, 4, "place", 1), Entity(8, 12, "place", 1), Entity(5, 7, "date", 1)
    good, bad = spans_decided_rightly(rows, [[right, other_kind]], [[made_up]])
    assert (good, bad) == ([True, True], [False, False])


def test_a_tally_that_no_rows_could_give_is_told_and_breaks_nothing():
    task, model = Entities(Plan(task="entities")), Tagger(KINDS, np.zeros(1, np.float32))
    for seed in range(20):
        total = np.random.default_rng(seed).normal(5, 1e3, task.tally_size(model))
        assert task.rows_in(model, total) == np.inf
        scored = task.scored(model, total, 0)
        assert scored is None or 0 <= scored.scores.micro_f1 <= 1


@pytest.mark.parametrize("flags", [{"epsilon": 3.0}, {"tune": "head"}, {"hidden": (8,)}, {"wide": 64}])
def test_what_is_not_built_for_entities_is_refused(flags):
    with pytest.raises(BadInput, match=f"--{next(iter(flags))}"):
        draft({"task": "entities", **flags})
