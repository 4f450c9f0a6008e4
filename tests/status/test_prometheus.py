from prometheus_client.parser import text_string_to_metric_families

from fedp2p.errors import printable
from fedp2p.status.prometheus import render
from tests.status.made_up import HOSTILE, bare, hostile, noisy, of_a_task_file, training


def samples(status):
    families = text_string_to_metric_families(render(status).decode())
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def test_the_figures_are_those_of_the_status():
    status = training()
    found = samples(status)
    assert found["fedp2p_round",] == 40
    assert found["fedp2p_accuracy", "validation"] == status.metrics.accuracy
    assert found["fedp2p_label_f1", "billing", "validation"] == status.metrics.classes[0].f1
    assert (found["fedp2p_state", "training"], found["fedp2p_state", "done"]) == (1, 0)
    assert found["fedp2p_members", "training"] == 3
    assert found["fedp2p_sent_bytes_total",] == status.traffic.sent_bytes


def test_what_is_unknown_has_no_sample():
    names = {name for name, *_ in samples(bare())}
    assert not names & {"fedp2p_accuracy", "fedp2p_epsilon_spent", "fedp2p_time_left_seconds", "fedp2p_rows"}


def test_a_task_file_has_its_own_scores():
    found = samples(of_a_task_file())
    assert (found["fedp2p_loss", "validation"], found["fedp2p_task_score", "rmse", "test"]) == (-0.25, 2.5)
    assert ("fedp2p_task_score", "recall", "test") not in found


def test_a_noisy_score_has_its_margin_or_no_sample():
    found = samples(training(metrics=noisy()))
    assert found["fedp2p_margin", "accuracy", "validation"] == noisy().margins.accuracy
    assert found["fedp2p_label_margin", "billing", "validation"] == 0.05
    assert not found.keys() & {("fedp2p_macro_f1", "validation"), ("fedp2p_label_f1", "praise", "validation")}
    assert ("fedp2p_label_rows", "billing", "validation") not in found


def test_a_label_cannot_forge_a_line():
    assert ("fedp2p_label_f1", printable(HOSTILE), "test") in samples(hostile())
    assert all(line.isprintable() for line in render(hostile()).decode().split("\n"))
