"""No text: a small convolutional network reads a machine's speed from its vibrations.

python examples/vibration.py slow.npz 5 15    # made-up recordings of 5 to 15 turns a second
fedp2p peer --task examples/vibration.py --data slow.npz
"""

import sys

import numpy as np
import torch
from torch import nn

from fedp2p.task import Score, TorchTask


class Speed(TorchTask):
    scores = (Score("rmse", "lower", of_mean="sqrt"), Score("within_1", "higher"))
    rate, epochs = 1e-2, 10

    def module(self):
        return nn.Sequential(
            *(nn.Conv1d(1, 16, 15, stride=2), nn.GroupNorm(1, 16), nn.ReLU()),
            *(nn.Conv1d(16, 16, 9, stride=2), nn.ReLU(), nn.AdaptiveAvgPool1d(1)),
            *(nn.Flatten(), nn.Linear(16, 1)),
        )

    def rows(self, path):
        with np.load(path) as file:
            return zip(torch.tensor(file["signals"]), torch.tensor(file["speeds"]), strict=True)

    def errors(self, module, rows):
        signals, speeds = torch.utils.data.default_collate(rows)
        return 20 + 10 * module(signals[:, None])[:, 0] - speeds

    def loss(self, module, rows):
        return self.errors(module, rows).square()

    def measure(self, module, rows):
        errors = self.errors(module, rows)
        return {"rmse": errors.square(), "within_1": errors.abs() < 1}


def record(path, slowest, fastest, rows=400):
    random, seconds = np.random.default_rng([slowest, fastest]), np.linspace(0, 1, 128)
    speeds = random.uniform(slowest, fastest, rows)
    signals = np.sin(2 * np.pi * (speeds[:, None] * seconds + random.random((rows, 1))))
    signals += random.normal(0, 0.2, signals.shape)
    np.savez(path, signals=signals.astype("float32"), speeds=speeds.astype("float32"))


if __name__ == "__main__":
    record(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
