"""A user's `TorchTask` at work. All its code is called from here, and what it gives back is checked."""

import hashlib
import random
import traceback
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from fedp2p.config.plug_in import PlugIn
from fedp2p.errors import BadInput
from fedp2p.model import Doubles
from fedp2p.task import TorchTask
from fedp2p.tasks.file import rows as packing
from fedp2p.tasks.file.outline import MAX_TENSORS, MAX_VALUES, Declarations, TaskOutline, size_of
from fedp2p.tasks.file.scores import LARGEST, as_digits, figures_in
from fedp2p.tasks.file.shards import SUFFIX, PackedRows, read_packed
from fedp2p.tasks.file.slips import SCALED_BY_FILE, Moments, misnamed

UNQUOTED = ". Its message may quote a row, so only `fedp2p inspect DATA --task FILE.py` shows it"
MAX_QUOTED_CHARS = 500


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


class TaskProgram:
    """Every method raises `BadInput`, with the file and line, for whatever the user's code does wrong."""

    def __init__(self, file: PlugIn, seed: int, device: torch.device, *, quotes: bool = False) -> None:
        """`quotes`: whoever reads its errors may see rows. A log, a status and other members may not."""
        self.device, self._file, self._seed, self._quotes = device, file, seed, quotes
        seed_all(seed)
        self._kind: Any = file.subclass_of(TorchTask)
        if missing := sorted(self._kind.__abstractmethods__):
            raise BadInput(f"{file.name}: {self._kind.__name__} must define {' and '.join(missing)}")
        if slip := misnamed(self._kind):
            raise BadInput(f"{file.name}: {self._kind.__name__} {slip}")
        with self._running("__init__", has_rows=False):
            self._task: TorchTask[Any, Any] = self._kind()
        seed_all(seed)  # the file runs only once in a process
        with self._running("module", has_rows=False):
            self.module: nn.Module = self._task.module()
            if isinstance(self.module, nn.Module):
                self.module.to(device)
        self.declared = self._declarations()
        self.trained = self._trained_tensors()
        self._norms = self._pretrained_norms()
        self._buffers = {name: one.clone() for name, one in self._saved_buffers().items()}
        self.outline = self._outline()

    def read(self, paths: Sequence[Path]) -> PackedRows:
        read = PackedRows([], [])
        for path in paths:
            if not path.exists():
                raise BadInput(f"there is no file or folder {path}: check its name")
            own = read_packed(path) if path.suffix == SUFFIX else self._read(path)
            if not own.rows:
                raise self._fault("rows", f"gave no rows for {path}")
            read.rows.extend(own.rows)
            read.groups.extend(own.groups)
            read.warnings.extend(f"{path.name}: {warning}" for warning in own.warnings)
        return read

    def take(self, values: Tensor) -> None:
        """Into the trained tensors."""
        parts = torch.split(values, [one.numel() for one in self.trained.values()])
        with torch.no_grad():
            for tensor, part in zip(self.trained.values(), parts, strict=True):
                tensor.copy_(part.view_as(tensor))

    def values(self) -> Tensor:
        return torch.cat([one.detach().flatten().float() for one in self.trained.values()])

    def mean_gradient(self, rows: Sequence[str], tick: Callable[[int], None]) -> Tensor:
        self.module.zero_grad()
        for batch in self._batches(rows, tick, training=True):
            with self._running("loss"), torch.enable_grad():
                loss = self._summed_loss(self._task.loss(self.module, batch), len(batch), "loss")
                if not loss.requires_grad:
                    raise self._fault("loss", "gave a value with no gradient: compute it with the module")
                torch.autograd.backward(loss / len(rows))
        parts = (torch.zeros_like(one) if one.grad is None else one.grad for one in self.trained.values())
        gradient = torch.cat([part.to_dense().flatten().float() for part in parts])
        if not gradient.isfinite().all():
            raise self._fault("loss", "has a gradient that is not finite: check the rows, or lower the rate")
        return gradient

    def tally(self, rows: Sequence[str], tick: Callable[[int], None]) -> Doubles:
        figures = np.zeros(figures_in(self.declared.scores))
        seed_all(self._seed)  # a loss may draw masks or noise, and two models should meet the same
        for batch in self._batches(rows, tick, training=False):
            with self._running("measure"), torch.no_grad():
                measured = self._task.measure(self.module, batch)
                sums = self._sums(measured)
            with self._running("loss"), torch.no_grad():
                method = "measure" if "loss" in measured else "loss"
                loss = measured["loss"] if "loss" in measured else self._task.loss(self.module, batch)
                figures += [len(batch), float(self._summed_loss(loss, len(batch), method)), *sums]
        if np.abs([figures[1], *figures[3::3]]).max() > LARGEST:
            raise self._fault("loss", "or measure() gave values too large to add up: lower the rate")
        return as_digits(figures)

    # The module

    def _declarations(self) -> Declarations:
        try:
            declared = msgspec.convert(self._task, Declarations, from_attributes=True)
        except msgspec.ValidationError as error:
            raise BadInput(
                f"{self._file.name}: {self._kind.__name__} has a wrong attribute: {error}"
            ) from None
        names = ["loss", *(one.name for one in declared.scores)]
        if len(set(names)) < len(names):
            raise BadInput(f'{self._file.name}: each score needs a name of its own, and "loss" is taken')
        return declared

    def _trained_tensors(self) -> dict[str, nn.Parameter]:
        if not isinstance(self.module, nn.Module):
            raise self._fault("module", f"must return a torch.nn.Module, not {type(self.module).__name__}")
        tensors = [*self.module.parameters(), *self.module.buffers()]
        if any(nn.parameter.is_lazy(one) or one.is_meta for one in tensors):
            raise self._fault("module", "has lazy tensors: give their sizes, or run it once on zeros there")
        trained = {name: one for name, one in self.module.named_parameters() if one.requires_grad}
        if not any(one.numel() for one in trained.values()):
            raise self._fault("module", "has no parameter that requires gradients, so nothing would train")
        for name, one in trained.items():
            if one.is_complex() or not one.isfinite().all():
                raise self._fault("module", f"gives {name} values that are not real and finite")
        return trained

    def _pretrained_norms(self) -> list[nn.Module]:
        """They keep their running statistics, as each member's rows would move those another way."""
        norms = []
        for name, layer in self.module.named_modules():
            if getattr(layer, "track_running_stats", False):
                mean, variance = layer.get_buffer("running_mean"), layer.get_buffer("running_var")
                if not mean.any() and (variance == 1).all():
                    raise self._fault(
                        "module",
                        f"has a new {type(layer).__name__} ({name}), whose running statistics would differ "
                        "between members: use GroupNorm or LayerNorm",
                    )
                norms.append(layer)
        return norms

    def _saved_buffers(self) -> dict[str, Tensor]:
        """Those that a `state_dict` leaves out are caches, which each machine computes for itself."""
        saved = self.module.state_dict(keep_vars=True)
        return {name: one for name, one in self.module.named_buffers() if name in saved}

    def _outline(self) -> TaskOutline:
        layout = {name: tuple(one.shape) for name, one in self.trained.items()}
        if len(layout) > MAX_TENSORS or size_of(layout) > MAX_VALUES:
            raise self._fault("module", f"trains over {MAX_TENSORS:,} tensors or {MAX_VALUES:,} values")
        digest = hashlib.sha256(msgspec.msgpack.encode([self.declared, layout]))
        frozen = {name: one for name, one in self.module.named_parameters() if name not in self.trained}
        for name, tensor in (frozen | self._buffers).items():
            digest.update(msgspec.msgpack.encode([name, str(tensor.dtype), list(tensor.shape)]))
            digest.update(_bytes_of(tensor).cpu().numpy().data)
        return TaskOutline(self.declared, layout, digest.hexdigest()[:32], self._place("module"))

    # The rows

    def _read(self, path: Path) -> PackedRows:
        read, moments, before = PackedRows([], []), Moments(), self._fingerprints()
        seed_all(0)  # so that a restart finds the same rows
        with self._running("rows"):
            for row in self._task.rows(path):
                try:
                    read.rows.append(packing.packed(row))
                except packing.NotPlain as error:
                    raise self._fault(
                        "rows",
                        f"gave a row with a {error} in it: use tensors, arrays, numbers, text, bytes and "
                        "paths, in plain tuples, lists and dicts",
                    ) from None
                moments.add(row)
                with self._running("group"):
                    read.groups.append(str(self._task.group(row)))
        if changed := sorted(name for name, _ in self._fingerprints() - before):
            raise self._fault(
                "rows",
                f"sets {changed[0]}, which would differ between members and is not kept with the model: "
                "set it in module(), from constants that all members share",
            )
        read.warnings.extend([SCALED_BY_FILE] * moments.are_standardized)
        return read

    def _fingerprints(self) -> set[tuple[str, int]]:
        """Of the module's tensors, and of the arrays that it or the task holds."""
        held = dict(
            vars(self._task), **dict(self.module.named_parameters()), **dict(self.module.named_buffers())
        )
        held |= {
            name: one
            for layer in self.module.modules()
            for name, one in vars(layer).items()
            if _is_array(one)
        }
        return {
            (
                name,
                zlib.crc32(_bytes_of(one).cpu().numpy().data if isinstance(one, Tensor) else one.tobytes()),
            )
            for name, one in held.items()
            if _is_array(one)
        }

    def _batches(
        self, rows: Sequence[str], tick: Callable[[int], None], training: bool
    ) -> Iterator[list[Any]]:
        with self._running("module"):
            self.module.train(training)
        for layer in self._norms:
            layer.eval()
        for first in range(0, len(rows), self.declared.rows_at_once):
            batch = rows[first : first + self.declared.rows_at_once]
            yield [packing.unpacked(row, self.device) for row in batch]
            tick(len(batch))
        for name, now in self._saved_buffers().items():
            if name not in self._buffers or not _bytes_of(now).equal(_bytes_of(self._buffers[name])):
                raise self._fault(
                    "module",
                    f"has a buffer that changes as it runs ({name}), so it would differ between members: "
                    "keep it fixed, or let a trained parameter take its place",
                )

    def _summed_loss(self, loss: object, rows: int, method: str) -> Tensor:
        if not isinstance(loss, Tensor) or loss.shape not in ((), (rows,)) or not loss.is_floating_point():
            raise self._fault(method, "must give a float tensor with one loss for each row, or their mean")
        if not loss.isfinite().all():
            raise self._fault(method, "gave a loss that is not finite: check the rows, or lower the rate")
        return loss.float().mean() * rows

    def _sums(self, measured: object) -> list[float]:
        names, sums = [one.name for one in self.declared.scores], []
        if not isinstance(measured, Mapping) or measured.keys() - {"loss"} != set(names):
            raise self._fault("measure", f"must give a dict of the scores that the class lists: {names}")
        for name in names:
            if not isinstance(given := measured[name], Tensor) or given.ndim == 0:
                raise self._fault("measure", f"must give {name} as a tensor of values, and not as their mean")
            values = given.cpu().double()
            if not values.isfinite().all():
                raise self._fault("measure", f"gave a value for {name} that is not finite")
            sums += [values.numel(), float(values.sum()), float(values.square().sum())]
        return sums

    # Errors

    @contextmanager
    def _running(self, method: str, *, has_rows: bool = True) -> Iterator[None]:
        # Tensors that the task makes for a batch are then where its module is.
        on_device = self.device.type != "cpu" and method in ("loss", "measure")
        try:
            with self.device if on_device else nullcontext():
                yield
        except _Fault:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == self._file.file]
            place = f"{self._file.name}, line {lines[-1]}" if lines else self._place(method)
            said = f": {' '.join(str(error).split()):.{MAX_QUOTED_CHARS}}"
            message = said if self._quotes or not has_rows else UNQUOTED
            raise _Fault(f"{place}: {method}() raised {type(error).__name__}{message}") from None

    def _fault(self, method: str, words: str) -> BadInput:
        return _Fault(f"{self._place(method)}: {method}() {words}")

    def _place(self, method: str) -> str:
        """Other members may be told this, so it has the file's name and not its path."""
        code = getattr(getattr(self._kind, method), "__code__", None)
        is_own = code and code.co_filename == self._file.file
        return f"{self._file.name}, line {code.co_firstlineno}" if code and is_own else self._file.name


class _Fault(BadInput):
    """One that is worded already, and holds no row."""


def _is_array(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray | np.floating)


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.detach().to_dense().contiguous().flatten().view(torch.uint8)
