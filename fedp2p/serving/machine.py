"""What a model is run on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedp2p.machine.resources import cores

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Machine:
    device: str | None = None  # None takes a GPU if there is one
    threads: int | None = None
    encoder: str | None = None  # where the pretrained encoder is, if it has moved

    def torch_device(self) -> "torch.device":
        """Imports torch, which takes seconds and 200 MB, and which an ONNX export does without."""
        import torch

        from fedp2p.learner.device import choose_device

        torch.set_num_threads(self.threads or min(torch.get_num_threads(), cores()))  # it ignores quotas
        return choose_device(self.device)
