"""The pretrained weights, mapped from disk so that the peers on one host share a single copy."""

import math
import mmap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from filelock import FileLock

from fedp2p.learner.encoder.tensor_index import StoredTensor, index_tensors
from fedp2p.machine.resources import sync_to_disk

Weights = dict[str, torch.Tensor]
ADAPTER_SCALE = 2.0  # "X.A" and "X.B" add this times B @ A to "X.weight"
DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "F64": torch.float64}


@dataclass(frozen=True, eq=False)
class Pretrained:
    tensors: Weights  # float32, sorted by name, never written to
    narrow: Weights  # the layers' matrices again, in bfloat16; autocast would convert them at every use
    maps: list[mmap.mmap]
    buffers: Weights = field(default_factory=dict)  # that a stock class saves, and nothing trains

    @property
    def mixed(self) -> Weights:
        """The weights for a pass under autocast."""
        return self.tensors | self.narrow

    def to(self, device: torch.device) -> "Pretrained":
        tensors, narrow = (
            {name: weight.to(device) for name, weight in weights.items()}
            for weights in (self.tensors, self.narrow)
        )
        return replace(self, tensors=tensors, narrow=narrow)

    def release_pages(self) -> None:
        """Stop holding the mapped pages. Those that are used again come back from the kernel's cache."""
        for mapped in self.maps:
            mapped.madvise(mmap.MADV_DONTNEED)


def load_weights(folder: Path, cache_folder: Path | None, *, bfloat16: bool = False) -> Pretrained:
    tensors = index_tensors(folder)
    matrices = {name: one for name, one in tensors.items() if _in_a_layer(name) and len(one.shape) == 2}
    wide, wide_maps = _load(tensors, "F32", cache_folder and cache_folder / "weights.f32")
    narrow, narrow_maps = _load(
        matrices if bfloat16 else {}, "BF16", cache_folder and cache_folder / "matrices.bf16"
    )
    return Pretrained(wide, narrow, wide_maps + narrow_maps)


def _in_a_layer(name: str) -> bool:
    return any(part.isdecimal() for part in name.split("."))


def _load(tensors: dict[str, StoredTensor], dtype: str, copy: Path | None) -> tuple[Weights, list[mmap.mmap]]:
    if copy is not None and not all(_can_map(tensor, dtype) for tensor in tensors.values()):
        with suppress(OSError):  # such as a full disk: this process then holds a copy of its own
            tensors = _mappable_copy(tensors, dtype, copy)
    maps = {file: _map(file) for file in {one.file for one in tensors.values() if _can_map(one, dtype)}}
    loaded = {
        name: (_view(maps[tensor.file], tensor) if _can_map(tensor, dtype) else _read(tensor, dtype))
        for name, tensor in tensors.items()
    }
    return loaded, list(maps.values())


def _can_map(tensor: StoredTensor, dtype: str) -> bool:
    """Some published files, roberta-base among them, start their numbers at odd offsets."""
    return tensor.dtype == dtype and tensor.start % DTYPES[dtype].itemsize == 0


def _map(file: Path) -> mmap.mmap:
    with file.open("rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)


def _view(mapped: mmap.mmap, tensor: StoredTensor) -> torch.Tensor:
    dtype, count = DTYPES[tensor.dtype], math.prod(tensor.shape)
    return torch.frombuffer(mapped, dtype=dtype, count=count, offset=tensor.start).view(tensor.shape)


def _converted(tensor: StoredTensor, dtype: str) -> Iterator[torch.Tensor]:
    for piece in tensor.pieces():
        yield torch.frombuffer(bytearray(piece), dtype=DTYPES[tensor.dtype]).to(DTYPES[dtype])


def _read(tensor: StoredTensor, dtype: str) -> torch.Tensor:
    return torch.cat(list(_converted(tensor, dtype))).view(tensor.shape)


def _mappable_copy(tensors: dict[str, StoredTensor], dtype: str, file: Path) -> dict[str, StoredTensor]:
    copies, end = {}, 0
    for name, tensor in tensors.items():
        copies[name] = StoredTensor(file, dtype, tensor.shape, end)
        end += copies[name].size_bytes
    with FileLock(file.with_suffix(".lock"), mode=0o600):
        if not file.exists() or file.stat().st_size != end:
            _write_converted(tensors, dtype, file)
    return copies


def _write_converted(tensors: dict[str, StoredTensor], dtype: str, file: Path) -> None:
    partial = file.with_suffix(".partial")
    try:
        partial.touch(mode=0o600)
        with partial.open("wb") as stream:
            for tensor in tensors.values():
                stream.writelines(one.view(torch.uint8).numpy().data for one in _converted(tensor, dtype))
            stream.flush()
            sync_to_disk(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)  # or it would hold the last of the disk
