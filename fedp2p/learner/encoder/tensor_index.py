"""Where each of the encoder's tensors lies in a folder's safetensors files.

The safetensors library gives no offsets, which are needed to hash tensors in little memory and to
tell whether they can be mapped in place.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from fedp2p.errors import BadInput
from fedp2p.learner.encoder.architecture import REMEDY, Architecture, config_fields, our_name

VALUE_BYTES = {"F32": 4, "F16": 2, "BF16": 2, "F64": 8}
SHARDS = "model-*-of-*.safetensors"
MAX_HEADER_BYTES = 2**24
PIECE_BYTES = 2**20
_PREFIXED_EMBEDDINGS = re.compile(r"(\w+\.)(embeddings|embed_tokens)\.")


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
    return sorted(folder.glob("model.safetensors")) or sorted(folder.glob(SHARDS))


def index_tensors(folder: Path) -> dict[str, StoredTensor]:
    """Sorted by name: ours if the fast path covers the encoder, and else those of its bare stock class."""
    architecture = Architecture.read(folder)
    stored: dict[str, StoredTensor] = {}
    for file in weight_files(folder):
        try:
            stored |= _read_header(file, architecture.covered)
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            raise BadInput(f"can't read {file} ({error}): download or copy the model again") from None
    if not architecture.covered:
        return dict(sorted(_without_heads(stored).items()))
    if missing := architecture.required_tensors() - stored.keys():
        if config_fields(folder).get("auto_map"):
            raise BadInput(
                f"the model in {folder} needs its own code, and remote code is never run: {REMEDY}"
            )
        raise BadInput(f"the model in {folder} lacks {len(missing)} of its encoder's tensors: {REMEDY}")
    return dict(sorted(stored.items()))


def _without_heads(stored: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    """A model that was saved with a task's head has its encoder under a prefix."""
    prefixes = {match[1] for name in stored if (match := _PREFIXED_EMBEDDINGS.match(name))}
    bare = any(name.startswith(("embeddings.", "embed_tokens.")) for name in stored)
    prefix = prefixes.pop() if len(prefixes) == 1 and not bare else ""
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in stored.items()
        if name.startswith(prefix) and not name.startswith(f"{prefix}pooler.")
    }


def _read_header(file: Path, covered: bool) -> dict[str, StoredTensor]:
    with file.open("rb") as stream:
        header_bytes = int.from_bytes(stream.read(8), "little")
        if header_bytes > MAX_HEADER_BYTES:
            raise ValueError("not a safetensors file")
        header = msgspec.json.decode(stream.read(header_bytes), type=dict[str, msgspec.Raw])
    header.pop("__metadata__", None)
    file_bytes = file.stat().st_size
    tensors = {}
    for theirs, raw in header.items():
        if name := our_name(theirs) if covered else theirs:
            entry = msgspec.json.decode(raw, type=_Entry)
            if entry.dtype not in VALUE_BYTES:
                if covered or theirs.endswith(".weight"):
                    raise ValueError("its weights are not floating-point numbers")
                continue  # a buffer, such as of positions
            tensor = StoredTensor(file, entry.dtype, entry.shape, 8 + header_bytes + entry.data_offsets[0])
            if tensor.start + tensor.size_bytes > file_bytes:
                raise ValueError("it is cut short")
            if tensor.size_bytes:
                tensors[name] = tensor
    return tensors
