"""From flags to a whole plan, and the encoder that goes with it."""

from dataclasses import dataclass
from pathlib import Path

from fedp2p.config.plan import Plan, PlanFlags, draft, shared_fields
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.declared import declared_settings
from fedp2p.protocol.records import Standing


def new_plan(flags: PlanFlags, model_folder: Path | None = None) -> Plan:
    """The flags, then what the encoder declares, then the defaults. The encoder is fetched if need be."""
    folder = model_folder or pretrained.locate(draft(flags).model)
    return draft({**declared_settings(folder, given=flags), **flags})


@dataclass(frozen=True)
class Choice:
    """A whole plan, with its encoder at hand."""

    plan: Plan
    model_folder: Path
    model_digest: str
    reading_digest: str
    standing: Standing

    @classmethod
    def of(cls, flags: PlanFlags, recorded: pretrained.RecordedEncoder | None = None) -> "Choice":
        folder = pretrained.locate(draft(flags).model, recorded)
        return cls(
            new_plan(flags, folder),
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
