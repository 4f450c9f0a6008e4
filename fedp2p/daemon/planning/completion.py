"""From flags to a whole plan, and the encoder that goes with it."""

from dataclasses import dataclass
from pathlib import Path

from fedp2p.config.plan import Plan, PlanFlags, shared_fields
from fedp2p.daemon.planning.resolution import OfferedPlan, resolve
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.declared import declared_settings
from fedp2p.protocol.records import Standing


def new_plan(flags: PlanFlags, model_folder: Path, offered: OfferedPlan | None = None) -> Plan:
    """With what the encoder declares."""
    known = [*flags, *(offered.flags if offered else ())]
    return resolve(flags, offered=offered, declared=declared_settings(model_folder, known)).plan


@dataclass(frozen=True)
class Choice:
    """A whole plan, with its encoder at hand."""

    plan: Plan
    model_folder: Path
    model_digest: str
    reading_digest: str
    standing: Standing

    @classmethod
    def of(
        cls,
        flags: PlanFlags,
        recorded: pretrained.RecordedEncoder | None = None,
        offered: OfferedPlan | None = None,
    ) -> "Choice":
        folder = pretrained.locate(resolve(flags, offered=offered).plan.model, recorded)
        return cls(
            new_plan(flags, folder, offered),
            folder,
            pretrained.digest(folder),
            pretrained.reading_digest(folder),
            "named" if "model" in flags else "default",
        )

    @property
    def model_commit(self) -> str:
        return pretrained.commit_of(self.model_folder)

    @property
    def fields(self) -> dict[str, str]:
        return shared_fields(self.plan, self.model_digest, self.reading_digest)
