from collections import UserString
from random import Random
from weakref import WeakSet

import numpy as np

from fedp2p.export.manifest import About
from fedp2p.serving import suggestions as module
from fedp2p.serving.predictor import Predictor
from fedp2p.serving.suggestions import suggestions
from fedp2p.tasks.classifier.scores.calibration import Calibration

TORN, SURE = [0.5, 0.49, 0.01], [0.98, 0.01, 0.01]


def prose(seed, words=8):
    random = Random(seed)
    return " ".join("".join(random.choices("abcdefghiklmnoprstuvw", k=6)) for _ in range(words))


def listed(scores, top, labelled=(), thresholds=None, texts=None):
    calibration = Calibration(multi_label=bool(thresholds), thresholds=thresholds or ())
    about = About(version="1-abcdef", labels=("a", "b", "c"), calibration=calibration)
    score = scores if callable(scores) else scores.__getitem__
    model = Predictor(about, lambda texts: np.array(list(map(score, texts)), np.float32))
    return [text for text, _ in suggestions(model, texts or scores, str, labelled, top)]


def test_the_closest_calls_come_first():
    scores = {prose(0): SURE, prose(1): [0.1, 0.5, 0.4], " ": TORN, prose(2): [0.48, 0.04, 0.48]}
    assert listed(scores, 9) == [prose(2), prose(1), prose(0)]


def test_one_guess_does_not_fill_the_list():
    scores = {prose(n): TORN if n < 20 else [0.0, 0.4, 0.6] for n in range(40)}
    assert sum(scores[text] == TORN for text in listed(scores, 10)) == 6


def test_tags_count_by_their_own_thresholds():
    scores = {prose(0): [0.5, 0.0, 0.0], prose(1): [0.1, 0.0, 0.0], prose(2): [0.1, 0.9, 0.0]}
    assert listed(scores, 3, thresholds=(0.1, 0.9, 0.5)) == [prose(2), prose(1), prose(0)]


def test_strange_texts_get_their_share_and_whatever_is_left():
    scores = {prose(n): [0.1, 0.1, 0.1] if n < 10 else SURE for n in range(50)}
    assert sum(scores[text] != SURE for text in listed(scores, 10)) == 2
    assert len(listed(scores, 50, labelled=list(scores)[10:45])) == 15


def test_near_copies_of_listed_and_labelled_texts_are_left_out():
    def variants(text):
        return [text.upper() + "!", f"Hi, {text}", f"{text} #48213", text[:9] + text[10:], text]

    texts = [variant for n in range(6) for variant in variants(prose(n))]
    chosen = listed(lambda _: TORN, 30, labelled=[f"{prose(0)}, thanks"], texts=texts)
    assert chosen == [prose(n).upper() + "!" for n in range(1, 6)]


def test_a_template_counts_once_but_a_footer_hides_no_text():
    flood = [f"Dear {prose(n, 1)}, your parcel has left our depot and is on its way" for n in range(500)]
    signed = [f"{prose(n)} {prose('footer', 40)}" for n in range(100)]
    chosen = listed(lambda _: TORN, 200, labelled=signed[:5], texts=flood + signed + ["Hi " + signed[9]])
    assert chosen == flood[:1] + signed[5:]


def test_a_stream_gives_its_best_texts_and_is_never_held(monkeypatch):
    monkeypatch.setattr(module, "BLOCK_TEXTS", 20)
    monkeypatch.setattr(module, "BATCH_TEXTS", 10)
    best, alive, counts = [prose(n) for n in (3, 100, 199)], WeakSet(), []

    def stream():
        for text in [*map(prose, range(200)), f"Hi, {best[0]}"]:
            alive.add(row := UserString(text))
            counts.append(len(alive))
            yield row

    assert listed(lambda text: TORN if text.endswith(tuple(best)) else SURE, 4, texts=stream())[:3] == best
    assert max(counts) < 60
