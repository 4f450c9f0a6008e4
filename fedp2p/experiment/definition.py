"""An experiment file, read and checked. docs/how-to/run-experiments.md describes it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from fedp2p.config.option import flag
from fedp2p.config.toml import read_toml
from fedp2p.data.dataset import SAMPLE_TEST, SAMPLE_TRAIN
from fedp2p.data.reading import Reading
from fedp2p.errors import BadInput, printable
from fedp2p.options.rows import ONE_FILE
from fedp2p.options.table import Option, checked, only, options_of

Runner = Literal["simulator", "processes"]
Baseline = Literal["pooled", "alone", "majority"]
TomlTable = dict[str, Any]
NO_AUGMENTATION = "none"
LINEAR_HEAD = "linear"
COLUMNS = {name: option for name, option in ONE_FILE.items() if name != "group_column"}


@dataclass(frozen=True, kw_only=True)
class Definition:
    title: Annotated[str, flag("of the report")] = ""
    notes: Annotated[str, flag("under the title")] = ""
    data: Annotated[Path | None, flag("rows to split among the peers", "FILE")] = None
    test: Annotated[Path | None, flag("rows to score on (default: a fifth of the data)", "FILE")] = None
    probe: Annotated[Path | None, flag("a few labelled texts, whose answers the report lists", "FILE")] = None
    runner: Annotated[Runner, flag("what runs a cell's peers")] = "simulator"
    baselines: Annotated[tuple[Baseline, ...], flag("to compare each cell with")] = get_args(Baseline)
    heads: Annotated[dict[str, TomlTable], flag("by name")] = field(default_factory=dict)
    augmentations: Annotated[dict[str, TomlTable], flag("by name")] = field(default_factory=dict)
    grid: Annotated[TomlTable | list[TomlTable], flag("the settings to try")] = field(default_factory=dict)
    reading: Reading = field(default_factory=Reading)
    content: TomlTable = field(default_factory=dict)  # as the file has it, for the report

    @property
    def grids(self) -> list[TomlTable]:
        return self.grid if isinstance(self.grid, list) else [self.grid]


DEFINITION = options_of(Definition)


def read_definition(path: Path) -> Definition:
    content = read_toml(path, "`fedp2p experiment`")
    table = {"title": printable(path.stem)} | content
    if content.get("data") == "sample":
        table = {"test": SAMPLE_TEST, **table, "data": SAMPLE_TRAIN}
    place = " at the top level, and settings go under [grid]"
    try:
        given = checked(table, DEFINITION | COLUMNS, path.parent, place)
        return Definition(**only(given, DEFINITION), reading=Reading(**only(given, COLUMNS)), content=content)
    except BadInput as error:
        raise BadInput(f"in {path}: {error}") from error


def read_augmentation(name: str, table: TomlTable, folder: Path) -> tuple[Path | None, Reading]:
    given = checked(table, {"file": Option("file", Path)} | COLUMNS, folder, f" in [augmentations.{name}]")
    return given.get("file"), Reading(**only(given, COLUMNS))
