import json
from pathlib import Path

import pytest

from fedp2p.storage.checkpoint import NEWEST, read_provenance
from fedp2p.storage.saved_plan import last_flags
from fedp2p.storage.table import FLAGS

RELEASED = Path(__file__).with_name("released")


def test_a_plan_of_format_1_gains_no_wide_head():
    plan = read_provenance(RELEASED / "245dd94" / "finished" / NEWEST).plan
    assert plan.wide_possible and (plan.task, plan.prompt, plan.pieces, plan.wide) == ("labels", "", 1, 0)


@pytest.mark.parametrize("folder", ["245dd94/finished", "1f7da35/asker"])
def test_a_released_plan_keeps_the_markup_in_its_texts(folder):
    assert read_provenance(RELEASED / folder / NEWEST).plan.markup == "keep"


@pytest.mark.parametrize(("switch", "task"), [(False, "labels"), (True, "tags")])
def test_the_switch_for_several_labels_becomes_the_task(switch, task, tmp_path):
    line = json.loads((RELEASED / "1f7da35" / "asker" / NEWEST).read_bytes().partition(b"\n")[0])
    line["plan"]["multi_label"] = switch
    (tmp_path / NEWEST).write_text(json.dumps(line))
    (tmp_path / FLAGS.name).write_text(
        json.dumps({"format": 2, "flags": {"multi_label": switch, "epochs": 3}})
    )
    assert read_provenance(tmp_path / NEWEST).plan.task == task
    assert last_flags(tmp_path) == {"task": task, "epochs": 3}
