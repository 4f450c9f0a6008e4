import io
import re

from msgspec import structs
from rich.console import Console

from fedp2p.errors import printable
from fedp2p.status.report import GossipStatus, Traffic
from fedp2p.status.terminal import render, summary
from tests.status.made_up import HOSTILE, bare, hostile, noisy, of_a_task_file, own_answers, scored, training


def shown(status, **options):
    screen = io.StringIO()
    Console(file=screen, width=1000, color_system=None).print(render(status, **options))
    return screen.getvalue()


def test_the_summary_sets_scores_beside_the_baseline():
    assert summary(scored(0.75, ("a", "b"))) == (
        "accuracy 75.0%, macro-F1 73.3% on 1,200 rows (majority baseline 66.7% and 40.0%)"
    )


def test_noisy_scores_have_their_margins_or_are_withheld():
    assert summary(noisy()).startswith(
        "accuracy 84.0% ± 0.8, macro-F1 withheld on 1,200 ± 11 rows (majority baseline 48.0% ± 2.0 and"
    )
    assert "84.0% +/- 0.8" in shown(training(metrics=noisy()), ascii_only=True)


def test_own_labels_have_their_own_scores_and_their_counterparts():
    screen = shown(training(answers=own_answers(("kitchen", "gym", "food"))))
    assert "in 3 labels of its own, as other members" in screen and "of the shared model" in screen
    assert re.search(r"Served here +accuracy 70.0%", screen) and "kitchen: food (kitchen) 90%" in screen


def test_a_withheld_loss_has_no_trend():
    assert "at first" in shown(training())
    assert "at first" not in shown(training(metrics=noisy(), history=(noisy().brief(),) * 2))


def test_one_of_anything_is_singular():
    status = training(gossip=GossipStatus(partners=(), exchanges=1), traffic=Traffic(refused_messages=1))
    one = structs.replace(status.metrics, rows=1)
    members = (structs.replace(status.members[0], rows=1),)
    screen = shown(structs.replace(status, metrics=one, members=members))
    assert re.findall(r" 1 ([a-z]+)", screen) == ["row", "term", "message", "row"]


def test_a_training_peer_shows_progress_roles_and_openness():
    screen = shown(training())
    assert "round 40 of 60" in screen and "about 2 min left" in screen
    assert all(note in screen for note in training().privacy.notes) and "is open" in screen
    assert [line for line in screen.splitlines() if "aggregator" in line and "ward-1" in line]


def test_each_members_progress_and_final_model_are_shown():
    members = training().members
    screen = shown(
        training(members=(*members[:2], structs.replace(members[2], state="done", model_hash="ab" * 32)))
    )
    lines = screen.splitlines()[-3:]
    assert "round 40, 10%" in lines[0] and "round 39, 20%" in lines[1] and "model abababab " in lines[2]


def test_a_peer_that_knows_nothing_yet_shows_no_blanks():
    assert "None" not in shown(bare())


def test_the_comparison_is_shown_only_where_it_is_fair():
    status = hostile()
    unfair = structs.replace(status, comparison=structs.replace(status.comparison, gain=None))
    assert "Worth it?" in shown(status) and "Worth it?" not in shown(unfair)


def test_a_task_file_shows_its_own_scores_and_no_labels():
    screen = shown(of_a_task_file())
    assert screen.count("rmse 2.5, recall none, loss -0.25 on 1,200 rows") == 2
    assert "label" not in screen.lower()


def test_a_terminal_without_unicode_gets_no_bars():
    assert shown(training(), ascii_only=True).isascii()


def test_names_stay_text():
    screen = shown(hostile())
    assert screen.count(printable(HOSTILE)) == screen.count("onerror") > 8
    assert all(line.isprintable() for line in screen.split("\n"))
