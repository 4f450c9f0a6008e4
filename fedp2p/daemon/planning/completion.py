"""From flags to a whole plan, and the encoder that goes with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedp2p.config.plan import MULTILINGUAL_MODEL, Plan, PlanFlags, settle, shared_fields
from fedp2p.daemon.planning.resolution import resolve
from fedp2p.data.language import default_encoder, why_unread
from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.declared import declared_settings
from fedp2p.learner.encoder.tokenizer import FolderTokenizer
from fedp2p.storage.checkpoint import Provenance

TRAINED = 2**20  # the standing of a plan that a run has begun under
# A standing's low bits say why its plan has that encoder. With neither, it is just the default.
NAMED, BY_LANGUAGE = 2, 1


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
    language: str | None = None  # of this peer's texts, if they aren't English

    @classmethod
    def of(
        cls, flags: PlanFlags, recorded: pretrained.RecordedEncoder | None = None, language: str | None = None
    ) -> "Choice":
        whole = flags if "model" in flags else {**default_encoder(language), **flags}
        folder = pretrained.locate(whole["model"], recorded)
        usual = settle(Plan())
        asked = sum(1 if value == getattr(usual, field) else 100 for field, value in flags.items())
        return cls(
            new_plan(whole, folder),
            folder,
            pretrained.digest(folder),
            pretrained.reading_digest(folder),
            4 * asked + (NAMED if "model" in flags else BY_LANGUAGE if language else 0),
            language,
        )

    def misfit(self, texts: Sequence[str]) -> str:
        """A warning for a member whose texts the encoder can't read, or ""."""
        if not self.language or self.plan.model == MULTILINGUAL_MODEL:
            return ""
        try:
            cause = why_unread(FolderTokenizer.read(self.model_folder).backend, texts, self.language)
        except BadInput:  # the learner says what is wrong with it
            return ""
        return cause and (
            f"the encoder {self.plan.model} can't read this peer's texts well: {cause}. To train with one "
            f"that can, start every member again with --model {MULTILINGUAL_MODEL}"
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
