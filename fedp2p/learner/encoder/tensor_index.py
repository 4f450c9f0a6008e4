"""Where each of the encoder's tensors lies in a folder's safetensors files.

The safetensors library gives no offsets, which are needed to hash tensors in little memory and to
tell whether they can be mapped in place.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from fedp2p.errors import BadInput
from fedp2p.learner.encoder.architecture import REMEDY, Architecture, our_name

VALUE_BYTES = {"F32": 4, "F16": 2, "BF16": 2, "F64": 8}
MAX_HEADER_BYTES = 2**24
PIECE_BYTES = 2**20


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


@dataclass(frozen=True)
class StoredTensor:
    file: Path
    dtype: str
    shape: tuple[int, ...]
    start: int

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * VALUE_BYTES[self.dtype]

    def pieces(self) -> Iterator[bytes]:
        with self.file.open("rb") as stream:
            stream.seek(self.start)
            for done in range(0, self.size_bytes, PIECE_BYTES):
                yield stream.read(min(PIECE_BYTES, self.size_bytes - done))


def weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("model.safetensors")) or sorted(folder.glob("model-*-of-*.safetensors"))


def index_tensors(folder: Path) -> dict[str, StoredTensor]:
    """By our names, sorted."""
    tensors: dict[str, StoredTensor] = {}
    for file in weight_files(folder):
        try:
            tensors |= _read_header(file)
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            raise BadInput(f"can't read {file} ({error}): download or copy the model again") from None
    if missing := Architecture.read(folder).required_tensors() - tensors.keys():
        raise BadInput(f"the model in {folder} lacks {len(missing)} of its encoder's tensors: {REMEDY}")
    return dict(sorted(tensors.items()))


def _read_header(file: Path) -> dict[str, StoredTensor]:
    with file.open("rb") as stream:
        header_bytes = int.from_bytes(stream.read(8), "little")
        if header_bytes > MAX_HEADER_BYTES:
            raise ValueError("not a safetensors file")
        header = msgspec.json.decode(stream.read(header_bytes), type=dict[str, msgspec.Raw])
    file_bytes = file.stat().st_size
    tensors = {}
    for theirs, raw in header.items():
        if name := our_name(theirs):
            entry = msgspec.json.decode(raw, type=_Entry)
            if entry.dtype not in VALUE_BYTES:
                raise ValueError("its weights are not floating-point numbers")
            tensor = StoredTensor(file, entry.dtype, entry.shape, 8 + header_bytes + entry.data_offsets[0])
            if tensor.start + tensor.size_bytes > file_bytes:
                raise ValueError("it is cut short")
            tensors[name] = tensor
    return tensors
