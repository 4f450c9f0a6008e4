"""From flags to a whole plan, and the encoder that goes with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedp2p.config.plan import MULTILINGUAL_MODEL, Plan, PlanFlags, settle, shared_fields
from fedp2p.daemon.planning.resolution import resolve
from fedp2p.data.language import Foreign, default_encoder, why_unread
from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.declared import CARD_PROMPTS, declared_settings
from fedp2p.learner.encoder.tokenizer import FolderTokenizer
from fedp2p.network.mesh.frames import EncoderReason, Standing
from fedp2p.storage.checkpoint import Provenance
from fedp2p.tasks.choice import built_in_task
from fedp2p.tasks.file.outline import TaskOutline

TRAINED = Standing(2**20, EncoderReason.NAMED)  # of a plan that a run has begun under


def encoder_reason(flags: PlanFlags, foreign: Foreign | None) -> EncoderReason:
    if "model" in flags:
        return EncoderReason.NAMED
    if foreign is None:
        return EncoderReason.DEFAULT
    return EncoderReason.LONG_TEXTS if foreign.are_long else EncoderReason.LANGUAGE


def new_plan(flags: PlanFlags, model_folder: Path) -> Plan:
    """With what the encoder declares."""
    declared = {"prompt": CARD_PROMPTS.get(pretrained.digest(model_folder), "")}
    declared |= declared_settings(model_folder, list(flags))
    return resolve(flags, declared={**declared, **_of_task(flags)}).plan


def with_an_encoder(flags: PlanFlags, foreign: Foreign | None) -> PlanFlags:
    return flags if "model" in flags else {**default_encoder(foreign, flags), **_of_task(flags), **flags}


def _of_task(flags: PlanFlags) -> PlanFlags:
    return built_in_task(Plan(**flags)).defaults


def _asked(flags: PlanFlags) -> int:
    usual = settle(Plan())
    return sum(1 if value == getattr(usual, field) else 100 for field, value in flags.items())


@dataclass(frozen=True)
class Choice:
    """A whole plan, with its encoder at hand."""

    plan: Plan
    model_folder: Path
    model_digest: str
    reading_digest: str
    standing: Standing
    foreign: Foreign | None = None  # this peer's texts
    outline: TaskOutline | None = None  # of a task file, which takes the place of the encoder

    @classmethod
    def of_a_file(cls, flags: PlanFlags, outline: TaskOutline) -> "Choice":
        return cls(resolve(flags).plan, Path(), outline.digest, "", Standing(_asked(flags)), outline=outline)

    @classmethod
    def of(
        cls,
        flags: PlanFlags,
        recorded: pretrained.RecordedEncoder | None = None,
        foreign: Foreign | None = None,
    ) -> "Choice":
        whole = with_an_encoder(flags, foreign)
        folder = pretrained.locate(whole["model"], recorded)
        return cls(
            new_plan(whole, folder),
            folder,
            pretrained.digest(folder),
            pretrained.reading_digest(folder),
            Standing(_asked(flags), encoder_reason(flags, foreign)),
            foreign,
        )

    def misfit(self, texts: Sequence[str]) -> str:
        """A warning for a member whose texts the encoder can't read, or ""."""
        if not self.foreign or self.plan.model == MULTILINGUAL_MODEL:
            return ""
        try:
            cause = why_unread(FolderTokenizer.read(self.model_folder).backend, texts, self.foreign.language)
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
            model_commit="" if self.outline else pretrained.commit_of(self.model_folder),
            reading_digest=self.reading_digest,
        )

    @property
    def fields(self) -> dict[str, str]:
        return shared_fields(self.plan, self.model_digest, self.reading_digest)
