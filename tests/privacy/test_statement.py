from pathlib import Path

import pytest

from fedp2p.config.plan import Plan
from fedp2p.privacy import statement as words
from fedp2p.privacy.disclosure import Cover, Disclosure, Sending, SumSize
from fedp2p.privacy.statement import model_guarantee, statement

HIDDEN = Disclosure(cover=Cover(2, 80))
PRIVATE = Plan(epsilon=3.0)


def said(plan, sent, has_data=True, closed=True):
    return statement(plan, sent, closed=closed, has_data=has_data, epsilon_spent=plan.epsilon)


def safeguard(privacy, name):
    return next((one.on, one.title) for one in privacy.safeguards if one.name == name)


@pytest.mark.parametrize(
    ("plan", "sent", "has_data", "expected"),
    [
        (Plan(), HIDDEN, True, (True, "Updates are masked")),
        (Plan(), Disclosure(), True, (False, "No update has been sent yet")),
        (Plan(), Disclosure(), False, (False, "This peer sends no updates")),
        (Plan(), Disclosure(exposed=True), True, (False, "No update was masked")),
        (Plan(), Disclosure(exposed=True, cover=Cover(2, 80)), True, (False, "Some updates were not masked")),
        (Plan(), Disclosure(exposed=True), False, (False, "No update was masked")),
        (
            Plan(),
            Disclosure(complete=False, cover=Cover(2, 80)),
            True,
            (False, "Earlier updates may not have been masked"),
        ),
        (Plan(masking="off"), Disclosure(exposed=True), True, (False, "Updates are not masked")),
        (
            Plan(mode="gossip", masking="off"),
            Disclosure(exposed=True),
            True,
            (False, "Updates are not masked"),
        ),
    ],
)
def test_masks_are_claimed_only_if_every_term_ever_sent_was_hidden(plan, sent, has_data, expected):
    privacy = said(plan, sent, has_data)
    assert safeguard(privacy, "masks") == expected
    assert (privacy.masked, privacy.hidden_among) == (expected[0], 2 * expected[0])


@pytest.mark.parametrize(
    ("plan", "sent", "has_data", "expected"),
    [
        (PRIVATE, HIDDEN, True, (True, "Noise protects each row")),
        (Plan(epsilon=100.0), HIDDEN, True, (False, "The noise is too weak to rely on")),
        (PRIVATE, Disclosure(), False, (False, "This peer adds no noise")),
        (PRIVATE, Disclosure(exposed=True, without_noise=True), True, (False, "Some updates had no noise")),
        (PRIVATE, Disclosure(complete=False), True, (False, "Noise covers the recorded updates")),
        (Plan(), HIDDEN, True, (False, "There is no guarantee for single rows")),
    ],
)
def test_noise_is_claimed_only_where_it_protects(plan, sent, has_data, expected):
    assert safeguard(said(plan, sent, has_data), "noise") == expected


def test_a_term_keeps_the_least_cover_and_every_lapse():
    sent = Disclosure().with_term(Sending(stage="step", cover=Cover(4, 50)), closed=False, noisy=True)
    sent = sent.with_term(Sending(stage="step", cover=Cover(2, 80)), closed=True, noisy=True)
    assert sent == Disclosure(cover=Cover(2, 50), without_key=True) and sent.masked
    assert "while it was open" in said(Plan(), sent).notes[0]
    assert (
        not sent.with_term(Sending(stage="step", cover=None), closed=True, noisy=True)
        .with_term(Sending(stage="step", cover=Cover(9, 900)), closed=True, noisy=True)
        .masked
    )


def test_what_masks_cannot_hide_and_unknown_history_are_named():
    assert said(Plan(), HIDDEN).limits == ()
    sending = Sending(stage="step", size=SumSize(40, 900, 64), caveats=frozenset({"dominant"}))
    sent = HIDDEN.with_term(sending, closed=True, noisy=False)
    assert said(Plan(), sent).limits == (words.CAVEATS["dominant"], words.STEPS)
    unknown = said(Plan(), Disclosure(complete=False))
    assert unknown.history == "unknown" and words.UNKNOWN in unknown.notes


def test_a_models_guarantee_has_its_delta_or_is_unknown():
    assert "ε = 100 and δ = 1e-05 or less" in model_guarantee(Plan(epsilon=0.05), 100.0)
    assert "unknown" in model_guarantee(PRIVATE, None)
    assert "without differential privacy" in model_guarantee(Plan(), 0.0)


def test_the_manual_has_every_limit_word_for_word():
    (page,) = (Path(__file__).parents[2] / "docs").rglob("privacy.md")
    manual = " ".join(page.read_text().split())
    sent = Disclosure(
        complete=False, cover=Cover(2, 80), sums={"step": SumSize(1, 1, 1)}, caveats=(*words.CAVEATS,)
    )
    limits = {limit for plan in (Plan(strategy="fedavg"), PRIVATE) for limit in said(plan, sent).limits}
    assert len(limits) == 10 and [limit for limit in limits if limit not in manual] == []
    own = {limit for task in ("own", "entities") for limit in said(Plan(task=task), sent).limits} - limits
    assert len(own) == 4 and [limit for limit in own if limit not in manual] == []


def test_a_person_is_named_as_the_unit_only_if_every_term_had_that_noise():
    def after(*people):
        sent = Disclosure()
        for one in people:
            sent = sent.with_term(Sending(stage="step"), closed=True, noisy=True, people=one)
        return safeguard(said(PRIVATE, sent), "noise")[1].split()[-1]

    assert (after(True, True), after(False, True), after(True, False)) == ("person", "row", "row")


def test_the_others_rows_are_no_fact_under_epsilon():
    assert "noisy counts" in said(PRIVATE, HIDDEN).notes[1] and "noisy" not in said(Plan(), HIDDEN).notes[1]
