"""Task files, the two examples among them, under the real protocol in simulated time."""

from random import Random

import numpy as np
import pytest

from fedp2p.config.plan import Plan, settle
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.experiment.simulation.real import RealLearner
from fedp2p.tasks.file.task import FileTask
from tests.harness.world import World
from tests.tasks.file.files import EXAMPLES, LINE, VIBRATION, changed, points, prepared, recordings, worker_of


def world_of(source, files, seeds=(0, 0, 0), **plan):
    world = World(settle(Plan(task="own", **plan)), min_peers=len(files))
    workers = [worker_of(source, seed) for seed in seeds]
    world.task_for, world.shape = lambda plan: FileTask(plan, workers[0].outline()), workers[0].shape()
    for worker, file in zip(workers, files, strict=True):
        world.add_host(RealLearner(worker, prepared(worker, file), Random(0)))
    return world, workers


def finished(world, crash_after=None):
    async def run():
        for host in world.hosts:
            host.start()
        if crash_after:
            await world.until(lambda: world.hosts[0].round > crash_after)
            state = world.hosts[0].state
            world.by_id[state.progress.aggregator].crash()
            assert not state.done and len(world.running) == len(world.hosts) - 1
        await world.until(lambda: all(host.state and host.state.done for host in world.running))
        assert len({host.state.model_hash for host in world.running}) == 1
        return world.running[0].state

    return run_in_virtual_time(run())


def three_lines(folder):
    return [points(folder / str(first), 60, first=first) for first in (0, 20, 40)]


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
def test_the_vibration_example_learns_speeds_that_no_one_member_has(mode, tmp_path):
    files = [recordings(tmp_path / f"{low}.npz", low, low + 10, 150) for low in (5, 15, 25)]
    state = finished(world_of(VIBRATION.read_text(), files, mode=mode)[0])
    assert state.is_version and state.scores.judge.value < 2.5  # the best constant is 8.7 off


@pytest.mark.parametrize(
    "plan", [{}, {"mode": "gossip"}, {"strategy": "scaffold"}, {"robust": "median"}], ids=str
)
def test_members_that_draw_other_initial_values_train_one_model_through_a_crash(plan, tmp_path):
    world, workers = world_of(LINE, three_lines(tmp_path), seeds=(1, 2, 3), epochs=40, rate=0.1, **plan)
    drawn = np.array([worker.initial_values() for worker in workers])
    model = finished(world, crash_after=2).served
    agreed = np.median(drawn, axis=0) if "robust" in plan else drawn.mean(axis=0)
    assert np.ptp(drawn, axis=0).min() > 0.1 and model.initial == pytest.approx(agreed, abs=1e-6)
    assert [one.item() for one in model.tensors().values()] == pytest.approx([2, 1], abs=0.3)


def test_a_run_fails_with_the_line_of_scores_that_raise_once_it_has_begun(tmp_path):
    source = changed(LINE, "rows)}", "rows) * (module[0].weight.item() < 0.5 or {}[rows[0]])}")
    state = finished(world_of(source, three_lines(tmp_path))[0])
    assert "own.py, line 15: measure() raised KeyError" in state.progress.failure
    assert state.progress.step and not state.is_version and "secret" not in state.progress.failure


def tiny_gpt2(folder, words):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["<s>", *words])}, "<s>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>").save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"vocab_size": len(words) + 1, "n_embd": 16, "n_layer": 3, "n_head": 2, "n_positions": 32}
    GPT2LMHeadModel(
        GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, initializer_range=0.3)
    ).save_pretrained(folder)
    return str(folder)


def test_the_next_word_example_trains_only_its_adapters(tmp_path):
    words, random = list("abcdefghijkl"), Random(0)
    source = changed(
        (EXAMPLES / "next_word.py").read_text(), "distilbert/distilgpt2", tiny_gpt2(tmp_path / "gpt", words)
    )
    files = [tmp_path / f"{number}.csv" for number in range(3)]
    for file in files:
        texts = (" ".join((words * 2)[random.randrange(12) :][: random.randint(2, 12)]) for _ in range(60))
        file.write_text("text\n" + "\n".join(texts))
    world, workers = world_of(source, files, epochs=6, rate=0.05)
    task = world.task_for(world.plan)
    before = task.scores_of(sum(one.score(task.blank(world.shape, (), 0)) for one in workers), 0)
    state = finished(world)
    assert world.shape.body == 2 * 8 * (16 + 48 + 64 + 16)
    assert state.scores.judge.value < before.judge.value / 2 and state.scores.rows == before.rows
