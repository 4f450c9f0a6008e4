"""Find the layers of any transformers encoder, and run those below or above a cut without the others."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn


class _Reached(Exception):
    """Ends a pass early, with the states that it had come to."""


class Layers:
    def __init__(self, model: nn.Module, depth: int) -> None:
        self._model, self._depth = model, depth
        self._lists = {
            name: module
            for name, module in model.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == depth
        }
        self._stack: list[nn.Module] = list(next(iter(self._lists.values()), []))
        self._extra_outputs: int | None = None  # beside the states, if a layer returns a tuple
        self.linear: dict[str, int] = {}  # each linear module that a layer calls, and that layer's number

    @contextmanager
    def observing(self) -> Iterator[None]:
        """Learn from a pass which linear modules are called, and what a layer returns."""
        with ExitStack() as hooks:
            for name, module in self._model.named_modules():
                if type(module) is nn.Linear and (layer := self._layer_of(name)) is not None:
                    hooks.enter_context(module.register_forward_hook(partial(self._note_call, name, layer)))
            if self._stack:
                hooks.enter_context(self._stack[0].register_forward_hook(self._note_output))
            yield

    def below(self, cut: int, run: Callable[[], object]) -> Tensor:
        """The states that a pass hands to layer `cut`."""

        def stop(_module: nn.Module, inputs: tuple[Any, ...]) -> None:
            raise _Reached(inputs[0])

        with self._stack[cut].register_forward_pre_hook(stop):
            try:
                run()
            except _Reached as reached:
                states: Tensor = reached.args[0]
                return states
        raise LookupError("the pass never calls that layer")

    @contextmanager
    def above(self, cut: int, states: Tensor) -> Iterator[None]:
        """Meanwhile the layers below `cut` do nothing, and that layer is handed these states."""
        with self._stack[cut].register_forward_pre_hook(lambda _, inputs: (states, *inputs[1:])):
            for layer in self._stack[:cut]:
                layer.forward = self._hand_on
            try:
                yield
            finally:
                for layer in self._stack[:cut]:
                    del layer.forward

    def _hand_on(self, states: Tensor, *_: object, **__: object) -> object:
        return states if self._extra_outputs is None else (states, *[None] * self._extra_outputs)

    def _layer_of(self, name: str) -> int | None:
        """Where all layers share their modules, as in ALBERT, those count as the top layer's."""
        for prefix in self._lists:
            if name.startswith(f"{prefix}."):
                return int(name.removeprefix(f"{prefix}.").partition(".")[0])
        return self._depth - 1 if not self._lists and any(map(str.isdecimal, name.split("."))) else None

    def _note_call(self, name: str, layer: int, *_: object) -> None:
        self.linear[name] = layer

    def _note_output(self, _module: nn.Module, _inputs: object, output: object) -> None:
        self._extra_outputs = len(output) - 1 if isinstance(output, tuple | list) else None
