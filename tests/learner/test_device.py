import pytest
import torch

from fedp2p.errors import BadInput
from fedp2p.learner.device import choose_device
from fedp2p.learner.process.child import _describe

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))


@pytest.fixture
def card_without_kernels(card, monkeypatch):
    def launch(*_, **__):
        raise RuntimeError(f"{NO_KERNEL}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")

    monkeypatch.setattr(torch, "ones", launch)


def test_a_working_card_is_taken(card):
    assert (str(choose_device(None)), str(choose_device("cuda"))) == ("cuda", "cuda:0")


def test_a_card_without_kernels_is_passed_over_with_a_warning(card_without_kernels, caplog):
    assert choose_device(None).type == "cpu"
    assert f"({NO_KERNEL})" in caplog.text


def test_a_card_without_kernels_is_refused_if_asked_for(card_without_kernels):
    with pytest.raises(BadInput, match=rf"--device cuda: .*\({NO_KERNEL}\).*use cpu"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (f"{NO_KERNEL}\nmore", f"({NO_KERNEL})"),
        ("CUDA error: an illegal memory access was encountered", "illegal memory access"),
        ("cuDNN error: CUDNN_STATUS_ARCH_MISMATCH", "ARCH_MISMATCH"),
        ("CUDA error: out of memory", "lower --max-length"),
    ],
)
def test_a_gpus_error_keeps_its_message(message, shown):
    assert shown in _describe("gradient", RuntimeError(message))
