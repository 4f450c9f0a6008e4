"""Task files and rows for the tests."""

import runpy
from pathlib import Path

from fedp2p.config.plug_in import PlugIn
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.settings import LearnerSettings
from fedp2p.tasks.file.worker import FileWorker

EXAMPLES = Path(__file__).parents[3] / "examples"
VIBRATION = EXAMPLES / "vibration.py"
# A line through points, which are read from a text file. Tests name its lines by number.
LINE = """import torch
from torch import nn
from fedp2p.task import Score, TorchTask
class Line(TorchTask):
    scores = [Score("rmse", "lower", "sqrt")]
    rate, epochs, rows_at_once = 0.3, 10, 5
    def module(self):
        return nn.Sequential(nn.Linear(1, 1))
    def rows(self, path):
        return [tuple(map(float, line.split())) for line in path.read_text().splitlines()]
    def loss(self, module, rows):
        points = torch.tensor(rows)
        return (module(points[:, :1])[:, 0] - points[:, 1]).square()
    def measure(self, module, rows):
        return {"rmse": self.loss(module, rows)}
"""


def changed(source, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


def points(path, rows=100, slope=2.0, first=0):
    places = [(first + row) / 100 - 0.5 for row in range(rows)]
    path.write_text("".join(f"{x} {slope * x + 1}\n" for x in places))
    return path


def recordings(path, slowest, fastest, rows):
    runpy.run_path(str(VIBRATION))["record"](path, slowest, fastest, rows)
    return path


def worker_of(source, seed=0):
    return FileWorker(PlugIn("/secret/own.py", source), seed, LearnerSettings(device="cpu"), SharedCounters())


def prepared(worker, path):
    rows = worker.read([path]).as_dataset()
    return worker.prepare(rows.texts, rows.labels, groups=rows.groups)
