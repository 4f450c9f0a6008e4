"""A strategy from the user's own file. Only a file named on this machine is ever run: the plan, and so
other members and checkpoints, know it by a hash."""

import hashlib
import sys
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType

from msgspec import Struct

from fedp2p.config.plan import Plan
from fedp2p.errors import BadInput
from fedp2p.strategies.choice import built_in_strategy
from fedp2p.strategies.strategy import Strategy


class PlugIn(Struct, frozen=True):
    file: str
    source: str

    @property
    def name(self) -> str:
        """For `Plan.strategy`."""
        kind = _strategy_class(self)
        return f"{'fedavg' if kind.trains_locally else 'sync'}+{kind.__name__}-{self.digest}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()[:12]


def read_plug_in(strategy: str | None, folder: Path = Path()) -> PlugIn | None:
    """None unless the value of --strategy names a Python file."""
    if strategy is None or not strategy.endswith(".py"):
        return None
    path = folder / strategy
    try:
        return PlugIn(str(path), path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadInput(f"can't read the strategy {path}: {error.strerror}") from error
    except ValueError as error:
        raise BadInput(f"the strategy {path} is not UTF-8 text: save it as UTF-8") from error


def strategy_for(plan: Plan, plug_in: PlugIn | None) -> Strategy:
    return _strategy_class(plug_in)(plan) if plug_in else built_in_strategy(plan)


@cache
def _strategy_class(plug_in: PlugIn) -> type[Strategy]:
    module = ModuleType(f"fedp2p_strategy_{plug_in.digest}")
    module.__file__, sys.modules[module.__name__] = plug_in.file, module
    try:
        exec(compile(plug_in.source, plug_in.file, "exec"), vars(module))
    except Exception as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == plug_in.file]
        place = f" on line {own[-1].lineno}" if own else ""
        raise BadInput(
            f"the strategy {plug_in.file} fails{place}: {type(error).__name__}: {error}"
        ) from error
    found = {
        kind
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, Strategy) and kind.__module__ == module.__name__
    }
    if len(found) != 1:
        raise BadInput(
            f"{plug_in.file} must define one subclass of fedp2p.strategy.Strategy, not {len(found)}"
        )
    return found.pop()
