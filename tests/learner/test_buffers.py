import shutil

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from fedp2p.learner.encoder import pretrained
from fedp2p.strategies.learner import Turn


def test_integer_and_scalar_buffers_are_neither_trained_nor_hashed(folders, worker, trained, tmp_path):
    folder = shutil.copytree(folders["bert"], tmp_path / "with-buffers")
    buffers = {"bert.embeddings.position_ids": torch.arange(512)[None], "bert.steps_seen": torch.tensor(7)}
    save_file(load_file(folders["bert"] / "model.safetensors") | buffers, folder / "model.safetensors")
    plain, buffered = worker("bert", tune="full"), worker("bert", folder=folder, tune="full")

    gradients = [learner.gradient(trained(learner), Turn(0, 0, 4)) for learner in (plain, buffered)]
    assert gradients[0].any()
    np.testing.assert_allclose(*gradients, atol=1e-5)
    assert pretrained.digest(folder) == pretrained.digest(folders["bert"])
