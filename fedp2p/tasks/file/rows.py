"""A user's rows as text, in which form a peer counts, hashes and keeps them like any task's.

Nothing is pickled, so a row is plain data.
"""

import base64
import io
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import torch

TUPLE, PATH, ARRAY, TENSOR = range(1, 5)
ERRORS = "surrogatepass"  # a file's name need not be UTF-8


class NotPlain(Exception):
    """Its message is the name of a type that no row may hold."""


def packed(row: object) -> str:
    return base64.b64encode(_pack(row)).decode()


def unpacked(text: str, device: torch.device) -> Any:
    return _unpack(base64.b64decode(text), device)


def _pack(value: object) -> bytes:
    return msgpack.packb(value, default=_plain, strict_types=True, unicode_errors=ERRORS)


def _unpack(data: bytes, device: torch.device) -> Any:
    hook = partial(_restored, device=device)
    return msgpack.unpackb(data, ext_hook=hook, strict_map_key=False, unicode_errors=ERRORS)


def _plain(value: object) -> object:
    if type(value) is tuple:
        return msgpack.ExtType(TUPLE, _pack(list(value)))
    if isinstance(value, Path):
        return msgpack.ExtType(PATH, _pack(str(value.absolute())))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        kind = str(value.dtype).removeprefix("torch.")
        return msgpack.ExtType(TENSOR, _pack([kind, list(value.shape), content]))
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        return msgpack.ExtType(ARRAY, file.getvalue())
    raise NotPlain(type(value).__name__)


def _restored(code: int, data: bytes, device: torch.device) -> object:
    if code == ARRAY:
        return np.load(io.BytesIO(data), allow_pickle=False)[()]
    value = _unpack(data, device)
    if code == TENSOR:
        tensor = torch.empty(value[1], dtype=getattr(torch, value[0]), device="cpu")
        tensor.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(value[2], np.uint8)
        return tensor.to(device)
    return tuple(value) if code == TUPLE else Path(value)
