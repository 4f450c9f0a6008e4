"""What is asked of Ray, on made-up clusters."""

import asyncio
import sys

import pytest
import ray

from fedp2p.errors import BadInput
from fedp2p.experiment.pools import RayPool

CPUS, GPUS = {"CPU": 32.0}, {"CPU": 8.0, "GPU": 2.0}


class Task:
    """Runs here, as on a worker whose process would see the first GPU."""

    def __init__(self, function):
        self._function = function

    def options(self, **options):
        Task.asked = options
        return self

    async def remote(self, *arguments):
        return await asyncio.to_thread(self._function, *arguments)


@pytest.mark.parametrize(
    ("nodes", "device", "gpus", "cores", "room"),
    [
        ([CPUS, GPUS], None, 1, 8, 2),
        ([CPUS, GPUS], "auto", 1, 8, 2),
        ([CPUS, GPUS], "cuda", 1, 8, 2),
        ([CPUS, GPUS], "cpu", 0, 32, 40),
        ([CPUS], None, 0, 32, 32),
    ],
)
async def test_a_cell_sees_only_a_gpu_that_ray_gave_it(nodes, device, gpus, cores, room, monkeypatch):
    def report_gpus(*_, **options):
        script = "import os; input(); print(repr(os.environ['CUDA_VISIBLE_DEVICES']))"
        return spawn(sys.executable, "-c", script, **options)

    spawn = asyncio.create_subprocess_exec
    monkeypatch.setattr(asyncio, "create_subprocess_exec", report_gpus)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(ray, "init", lambda *_, **__: None)
    monkeypatch.setattr(ray, "remote", Task)
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": node} for node in nodes])
    pool = RayPool("auto", device)
    seen = await pool.run(b"{}", 1, "cell")
    assert (Task.asked["num_gpus"], seen.strip()) == (gpus, b"'0'" if gpus else b"''")
    assert (pool.cores, pool.room(1)) == (cores, room)


def test_a_gpus_number_means_nothing_on_a_cluster(monkeypatch):
    monkeypatch.delattr(ray, "init")
    with pytest.raises(BadInput, match="gives each cell a GPU: use cuda"):
        RayPool("auto", "cuda:1")
