"""A strategy or a task from the user's own file. Only a file named on this machine is ever run: the plan, and
so other members and checkpoints, know it by a hash."""

import hashlib
import sys
import traceback
from functools import cache
from types import ModuleType
from typing import TypeVar

from msgspec import Struct

from fedp2p.errors import BadInput

T = TypeVar("T")


class PlugIn(Struct, frozen=True):
    file: str
    source: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()[:12]

    @property
    def name(self) -> str:
        return self.file.rpartition("/")[2]

    def subclass_of(self, base: type[T]) -> type[T]:
        """The one that the file defines. The file runs once in a process."""
        module = _module(self)
        found = {
            kind
            for kind in vars(module).values()
            if isinstance(kind, type) and issubclass(kind, base) and kind.__module__ == module.__name__
        }
        if len(found) != 1:
            raise BadInput(f"{self.file} must define one subclass of {base.__name__}, not {len(found)}")
        return found.pop()


@cache
def _module(plug_in: PlugIn) -> ModuleType:
    module = ModuleType(f"fedp2p_plug_in_{plug_in.digest}")
    module.__file__, sys.modules[module.__name__] = plug_in.file, module
    try:
        exec(compile(plug_in.source, plug_in.file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == plug_in.file]
        place = f" on line {own[-1].lineno}" if own else ""
        raise BadInput(f"{plug_in.file} fails{place}: {type(error).__name__}: {error}") from error
    return module
