from pathlib import Path

import numpy as np
import pytest

from fedp2p import strategy
from fedp2p.config.plan import NO_ENCODER, as_flags
from fedp2p.errors import BadInput
from fedp2p.options.plug_ins import strategy_for
from tests.cli.peer_flags import configured
from tests.simulated import federation, simulated

EXAMPLE = Path(__file__).parents[2] / "examples" / "momentum.py"


def written(tmp_path, source, name="own.py"):
    (tmp_path / name).write_bytes(source.encode())
    return tmp_path / name


def test_the_public_names():
    assert strategy.__all__ == "Assignment LocalResult LocalTraining Memory Strategy Sync Turn".split()  # noqa: SIM905


def test_the_example_adds_momentum():
    plan, settings = configured("--strategy", EXAMPLE)
    momentum, mean = strategy_for(plan, settings.strategy_file), np.array([2, -4], np.float32)
    values, shared = momentum.apply(np.zeros(2, np.float32), mean, {}, 0, 3)
    assert momentum.apply(values, mean, shared, 1, 3)[0].tolist() == [5, -10]


def test_members_compare_a_plug_in_by_its_content_and_not_its_path_or_line_ends(tmp_path):
    source = EXAMPLE.read_text()
    name = configured("--strategy", EXAMPLE)[0].strategy
    assert name.startswith("fedavg+Momentum-")
    assert (
        configured("--strategy", written(tmp_path, "\ufeff" + source.replace("\n", "\r\n")))[0].strategy
        == name
    )
    assert configured("--strategy", written(tmp_path, source.replace("0.5", "0.6")))[0].strategy != name


def test_a_config_names_a_plug_in_from_its_own_folder(tmp_path):
    written(tmp_path, "from fedp2p.strategy import Sync\nclass Mine(Sync): pass")
    plan, _ = configured("--config", written(tmp_path, "strategy = 'own.py'", "peer.toml"))
    assert plan.base_strategy == "sync"


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        (None, [], "can't read .*none.py"),
        ("x = 1\ny = 1 / 0", [], "fails on line 2: ZeroDivisionError"),
        ("def", [], "SyntaxError"),
        ("from fedp2p.strategy import Strategy", [], "one subclass .* not 0"),
        (EXAMPLE.read_text() + "class Second(Momentum): pass", [], "one subclass .* not 2"),
        (EXAMPLE.read_text(), ["--epsilon=3"], "drop .* --strategy"),
    ],
)
def test_a_plug_in_that_cannot_be_used_is_refused(source, flags, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        configured("--strategy", written(tmp_path, source) if source else tmp_path / "none.py", *flags)


def test_a_task_file_is_known_by_its_content_and_is_not_run_to_plan(tmp_path):
    source = "raise SystemExit\nclass Price(TorchTask): pass\n"
    file = written(tmp_path, source, "price.py")
    plan, settings = configured("--config", written(tmp_path, "task = 'price.py'", "peer.toml"))
    assert (plan.task, plan.model, plan.wide) == (f"Price-{settings.task_file.digest}", NO_ENCODER, 0)
    assert configured("--task", written(tmp_path, source, "price (1).py"))[0] == plan
    assert "--model" not in as_flags(plan) and "--tune" not in as_flags(plan)
    file.write_text(source + "\n")
    assert configured("--task", file)[0].task != plan.task


@pytest.mark.parametrize(
    "flag",
    [
        *("--epsilon=3", "--multi-label", "--wide=8", "--model=a/b", "--tune=lora", "--max-length=64"),
        *("--labels=a,b", "--dropout=0.1", "--text-column=a", "--group-column=a", "--extra=a.csv"),
        *("--answers=own", "--cache-dir=a", "--predict-for-others"),
    ],
)
def test_a_flag_that_a_task_file_would_ignore_is_refused(flag, tmp_path):
    with pytest.raises(BadInput, match=f"{flag.partition('=')[0]} .*--task"):
        configured("--task", written(tmp_path, ""), flag)


@simulated
async def test_a_late_peer_gets_the_same_bits_from_a_plug_in_that_computes_in_doubles(tmp_path):
    source = EXAMPLE.read_text().replace("+ mean", "+ mean.astype('f8') / 3")
    plan, settings = configured("--strategy", written(tmp_path, source))
    world = federation(strategy=plan.strategy, epochs=40)
    world.strategy_for = lambda plan: strategy_for(plan, settings.strategy_file)
    for _ in range(2):
        world.add().start()
    await world.until(lambda: world.hosts[0].round >= 20)
    world.add("").start()
    await world.until(lambda: world.settled)
    assert world.hosts[-1].adoptions == 1
