"""What `fedp2p leaks` has found. Its JSON is these records."""

from typing import Literal

from msgspec import Struct, field

from fedp2p.leaks.figures import FEWEST_FOR_AUC, FEWEST_FOR_FOUND, Figures

MEANING = (
    "Each attack is given a text and its label, and has to tell whether that row was used. An AUC of 0.5 is "
    "chance, and so is finding 1% of the rows at 1% false alarms. Ranges hold 19 times in 20. A low figure "
    "says that these attacks failed, and is no guarantee: a better attack may find more."
)


class ExposedRow(Struct, frozen=True, omit_defaults=True):
    row: int  # its line or row number in its file
    label: str
    beats: float  # the share of the rows outside that score lower
    text: str | None = None


class LeakFinding(Figures, frozen=True, kw_only=True):
    attack: str = ""
    about: str = ""  # what was attacked, or why there is no figure
    curve: tuple[tuple[float, float], ...] = ()  # false alarms, and the share found
    by_label: dict[str, Figures] = field(default_factory=dict)
    most_exposed: tuple[ExposedRow, ...] = ()


class SumsFinding(LeakFinding, frozen=True, kw_only=True):
    """The figures are those of the attack that found most."""

    attacks: tuple[LeakFinding, ...] = ()


class Control(Figures, frozen=True, kw_only=True):
    name: str
    must: Literal["find rows", "find nothing"]
    held: bool


class LeakReport(Struct, frozen=True, kw_only=True):
    at: str
    fedp2p: str
    version: str
    model_hash: str
    audit_events: int  # in this member's record so far
    audit_sha256: str  # of those lines
    rows: int  # that were attacked
    model: LeakFinding
    sums: SumsFinding
    controls: tuple[Control, ...]
    not_tested: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def findings(self) -> tuple[LeakFinding, ...]:
        return (self.model, *(self.sums.attacks or (self.sums,)))


def too_few(figures: Figures) -> str:
    """Why a figure is missing, or ""."""
    if figures.found is not None:
        return ""
    have = f"there are {figures.inside:,} inside and {figures.outside:,} outside"
    if figures.auc is None:
        return f"Too few rows for a figure: it takes {FEWEST_FOR_AUC} on each side, and {have}."
    return f"Too few rows for the share found: it takes {FEWEST_FOR_FOUND} outside, and {have}."


def auc_words(figures: Figures) -> str:
    if figures.auc is None or figures.auc_range is None:
        return "no figure"
    return "{:.2f} ({:.2f} to {:.2f})".format(figures.auc, *figures.auc_range)


def found_words(figures: Figures) -> str:
    if figures.found is None or figures.found_range is None:
        return "no figure"
    return "{:.0%} ({:.0%} to {:.0%})".format(figures.found, *figures.found_range)
