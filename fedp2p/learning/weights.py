"""The pretrained weights, mapped from disk so that the peers on one host share a single copy."""

import math
import mmap
import os
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock

from fedp2p.learning.tensor_index import StoredTensor, index_tensors

Weights = dict[str, torch.Tensor]
DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "F64": torch.float64}


@dataclass(frozen=True, eq=False)
class Pretrained:
    tensors: Weights  # float32, by our names, never written to
    maps: list[mmap.mmap]

    def release_pages(self) -> None:
        """Stop holding the mapped pages. Those that are used again come back from the kernel's cache."""
        for mapped in self.maps:
            mapped.madvise(mmap.MADV_DONTNEED)


def load_weights(folder: Path, cache_folder: Path | None) -> Pretrained:
    tensors = index_tensors(folder)
    if cache_folder is not None and not all(map(_can_map, tensors.values())):
        tensors = _mappable_copy(tensors, cache_folder / "weights.f32")
    maps = {file: _map(file) for file in {tensor.file for tensor in tensors.values() if _can_map(tensor)}}
    loaded = {
        name: (_view(maps[tensor.file], tensor) if _can_map(tensor) else _read(tensor))
        for name, tensor in tensors.items()
    }
    return Pretrained(loaded, list(maps.values()))


def _can_map(tensor: StoredTensor) -> bool:
    """Some published files, roberta-base among them, start their numbers at odd offsets."""
    return tensor.dtype == "F32" and tensor.start % 4 == 0


def _map(file: Path) -> mmap.mmap:
    with file.open("rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)


def _view(mapped: mmap.mmap, tensor: StoredTensor) -> torch.Tensor:
    flat = torch.frombuffer(mapped, dtype=torch.float32, count=math.prod(tensor.shape), offset=tensor.start)
    return flat.view(tensor.shape)


def _floats(piece: bytes, tensor: StoredTensor) -> torch.Tensor:
    return torch.frombuffer(bytearray(piece), dtype=DTYPES[tensor.dtype]).float()


def _read(tensor: StoredTensor) -> torch.Tensor:
    return torch.cat([_floats(piece, tensor) for piece in tensor.pieces()]).view(tensor.shape)


def _mappable_copy(tensors: dict[str, StoredTensor], file: Path) -> dict[str, StoredTensor]:
    copies, end = {}, 0
    for name, tensor in tensors.items():
        copies[name] = StoredTensor(file, "F32", tensor.shape, end)
        end += copies[name].size_bytes
    with FileLock(file.with_suffix(".lock"), mode=0o600):
        if not file.exists() or file.stat().st_size != end:
            partial = file.with_suffix(".partial")
            partial.touch(mode=0o600)
            with partial.open("wb") as stream:
                for tensor in tensors.values():
                    stream.writelines(_floats(piece, tensor).numpy().data for piece in tensor.pieces())
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(file)
    return copies
