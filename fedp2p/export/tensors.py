"""A task file's trained tensors as a safetensors file, which also says what they belong to."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from fedp2p.errors import BadInput
from fedp2p.model import Floats

TENSORS_FILE = "trained.safetensors"


@dataclass(frozen=True, eq=False)
class TrainedTensors:
    tensors: dict[str, Floats]  # by their names in the module's `state_dict`
    version: str
    task: str  # as the plan names its file
    digest: str  # as in `TaskOutline`
    seed: int  # that the module was built under

    def write(self, folder: Path) -> None:
        about = {name: str(getattr(self, name)) for name in ("version", "task", "digest", "seed")}
        save_file(self.tensors, folder / TENSORS_FILE, about | {"format": "pt"})

    @classmethod
    def read(cls, folder: Path) -> "TrainedTensors":
        try:
            with safe_open(folder / TENSORS_FILE, "numpy") as file:
                about, names = file.metadata() or {}, file.keys()
                tensors = {name: file.get_tensor(name) for name in names}
            return cls(tensors, about["version"], about["task"], about["digest"], int(about["seed"]))
        except (OSError, SafetensorError, KeyError, ValueError):
            raise BadInput(f"{folder / TENSORS_FILE} is damaged: copy it again, or export it again") from None
