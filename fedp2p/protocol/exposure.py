"""How well this peer's terms have been hidden in the current run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Exposure:
    """The worst case over the terms given so far."""

    run: int
    masked: bool
    among: int  # other members in the sum
    rows: int  # that those held

    def joined(self, earlier: "Exposure | None") -> "Exposure":
        if earlier is None or earlier.run != self.run:
            return self
        return Exposure(
            self.run,
            self.masked and earlier.masked,
            min(self.among, earlier.among),
            min(self.rows, earlier.rows),
        )
