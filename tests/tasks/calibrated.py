import torch

from fedp2p.tasks.classifier.network import calibrated


def scores_of(outputs, calibration):
    return calibrated(torch.tensor(outputs, dtype=torch.float32), calibration).numpy()
