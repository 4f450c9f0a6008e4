"""From flags to a whole plan, and the encoder that goes with it."""

from dataclasses import dataclass
from pathlib import Path

from fedp2p.config.plan import Plan, PlanFlags, settle, shared_fields
from fedp2p.daemon.planning.resolution import resolve
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.declared import declared_settings
from fedp2p.storage.checkpoint import Provenance

TRAINED = 2**20  # the standing of a plan that a run has begun under


def new_plan(flags: PlanFlags, model_folder: Path) -> Plan:
    """With what the encoder declares."""
    return resolve(flags, declared=declared_settings(model_folder, list(flags))).plan


@dataclass(frozen=True)
class Choice:
    """A whole plan, with its encoder at hand."""

    plan: Plan
    model_folder: Path
    model_digest: str
    reading_digest: str
    standing: int  # how much its user has asked for, above all where that is no default

    @classmethod
    def of(cls, flags: PlanFlags, recorded: pretrained.RecordedEncoder | None = None) -> "Choice":
        folder = pretrained.locate(resolve(flags).plan.model, recorded)
        usual = settle(Plan())
        return cls(
            new_plan(flags, folder),
            folder,
            pretrained.digest(folder),
            pretrained.reading_digest(folder),
            sum(1 if value == getattr(usual, field) else 100 for field, value in flags.items()),
        )

    @property
    def provenance(self) -> Provenance:
        return Provenance(
            plan=self.plan,
            model_digest=self.model_digest,
            model_commit=pretrained.commit_of(self.model_folder),
            reading_digest=self.reading_digest,
        )

    @property
    def fields(self) -> dict[str, str]:
        return shared_fields(self.plan, self.model_digest, self.reading_digest)
