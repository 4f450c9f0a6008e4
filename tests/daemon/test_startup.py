from dataclasses import replace

import pytest
from msgspec import structs

from fedp2p.config.plan import MULTILINGUAL_MODEL
from fedp2p.daemon.startup import acquire
from fedp2p.data.reading import Reading, dataset_from_rows
from tests.cli.peer_flags import configured
from tests.harness.federation import TINY_MODEL

ROWS = [("<p>包裹还没有送到</p>", "late"), ("<p>发票金额不对</p>", "bill")]


@pytest.mark.parametrize("from_python", [False, True])
def test_rows_are_read_as_the_plan_says_and_a_peer_is_told_of_an_encoder_that_cannot_read_them(
    tmp_path, caplog, from_python
):
    (path := tmp_path / "rows.csv").write_text("\n".join(["text,label", *map(",".join, ROWS)]))
    places = [f"--state-dir={tmp_path / 'state'}", "--listen=127.0.0.1:0", "--status=127.0.0.1:0"]
    plan, settings = configured(f"--data={path}", f"--model={TINY_MODEL}", *places)
    if from_python:
        settings = replace(settings, data=(), rows=dataset_from_rows(ROWS, Reading(markup="keep")))
    with acquire(plan, settings) as resources:
        assert (resources.choice.plan.model, resources.rows.texts[0]) == (TINY_MODEL, "包裹还没有送到")
        assert f"--model {MULTILINGUAL_MODEL}" in resources.misfit and resources.misfit in caplog.text
        resources.use(replace(resources.choice, plan=structs.replace(resources.choice.plan, markup="keep")))
        assert resources.rows.texts[0] == ROWS[0][0]
