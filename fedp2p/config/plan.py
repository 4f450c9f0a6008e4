"""What every member of a federation must share."""

import hashlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, structs

from fedp2p.errors import BadInput

DEFAULT_MODEL = "intfloat/e5-small-v2"
DEFAULT_WIDE = 1536
FORMAT_1_MODEL = "distilbert/distilbert-base-uncased"
ENCODER_SETTINGS = ("pooling", "max_length", "prompt", "pieces", "wide")  # a new peer takes them with it
MIN_LENGTH, MAX_LENGTH = 8, 512
MAX_PROMPT_CHARS = 200
READING = "the model's tokenizer or config"
MAX_LABELS = 2000
FEW_LABELS = 200  # up to here, a confusion matrix is kept and a column's values may pass for labels unnamed
MAX_LABEL_CHARS = 100
MAX_WIDE = 2048
MAX_FLAG_CHARS = 1000  # of a list in a greeting; a longer one goes as a digest

Label = Annotated[str, Meta(min_length=1, max_length=MAX_LABEL_CHARS)]
Labels = Annotated[tuple[Label, ...], Meta(max_length=MAX_LABELS)]
PlanFlags = Mapping[str, Any]  # checked values for some of the plan's fields


class Plan(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults here are those of format 1. A new plan gets its own from `draft` and its encoder."""

    federation: Annotated[str, Meta(min_length=1, max_length=60)] = "default"
    model: Annotated[str, Meta(min_length=1)] = FORMAT_1_MODEL
    mode: Literal["aggregate", "gossip"] = "aggregate"
    strategy: str | None = None
    tune: Literal["head", "lora", "full"] = "lora"
    epochs: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    local_epochs: Annotated[int, Meta(ge=1, le=1_000)] = 1
    fraction: Annotated[float, Meta(gt=0, le=1)] = 1.0
    max_length: Annotated[int, Meta(ge=MIN_LENGTH, le=MAX_LENGTH)] = 256
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    labels: Labels | None = None
    rate: Annotated[float, Meta(gt=0, le=10)] | None = None
    batch_size: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    pooling: Literal["first", "mean", "max", "minmax"] = "first"
    hidden: Annotated[tuple[Annotated[int, Meta(ge=1, le=2048)], ...], Meta(max_length=4)] = ()
    activation: Literal["relu", "tanh", "gelu"] = "relu"
    dropout: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    start: Literal["solved", "zero"] = "solved"
    bits: Literal[8, 16] = 16
    masking: Literal["auto", "required", "off"] = "auto"
    robust: Literal["off", "clip", "trimmed", "median"] = "off"
    epsilon: Annotated[float, Meta(ge=0.05, le=100)] | None = None
    # Plans of format 1 lack the fields below, so their defaults must stay what that release did.
    prompt: Annotated[str, Meta(max_length=MAX_PROMPT_CHARS)] = ""  # goes before every text
    pieces: Annotated[int, Meta(ge=1, le=64)] = 1  # of `max_length` tokens, that a long text is read in
    wide: Annotated[int, Meta(ge=0, le=MAX_WIDE)] = 0  # random features that the solved head may use as well
    multi_label: bool = False  # a text has any number of labels

    @property
    def task(self) -> str:
        return "tags" if self.multi_label else "labels"

    @property
    def private(self) -> bool:
        return self.epsilon is not None

    @property
    def strategy_name(self) -> str:
        return self.strategy or ("fedavg" if self.tune == "full" else "sync")

    @property
    def base_strategy(self) -> str:
        """A plug-in's name is that of the strategy it resembles, a plus, and its own."""
        return self.strategy_name.partition("+")[0]

    @property
    def masks_possible(self) -> bool:
        return self.masking != "off" and self.robust == "off"

    @property
    def steps_in_groups(self) -> bool:
        """Whether a group's sum may be read by itself. That takes terms on new rows, and no shared noise."""
        return (
            self.mode == "gossip" and self.strategy_name == "sync" and self.fraction == 1 and not self.private
        )

    @property
    def wide_possible(self) -> bool:
        return self.start == "solved" and not (self.hidden or self.private or self.multi_label)


def draft(flags: PlanFlags) -> Plan:
    """A new plan, but for what its encoder declares. That needs a download, and `new_plan` adds it."""
    plan = Plan(**{"model": DEFAULT_MODEL, **flags})
    if "wide" not in flags and plan.wide_possible:
        plan = structs.replace(plan, wide=DEFAULT_WIDE)
    return settle(plan)


def settle(plan: Plan) -> Plan:
    """Refuse flags that can't work together, and fill in what follows from the rest."""
    conflicts = [
        (
            plan.robust != "off" and plan.masking == "required",
            "--robust must see each update, and --masking required hides them: choose one",
        ),
        (
            plan.mode == "gossip" and plan.robust != "off",
            "--robust needs --mode aggregate: no gossip peer sees all updates",
        ),
        (
            plan.private and (plan.tune == "full" or plan.strategy_name != "sync" or bool(plan.hidden)),
            "--epsilon trains a linear head by sync steps: drop --tune full, --strategy and --hidden",
        ),
        (
            plan.private and (plan.robust != "off" or plan.fraction < 1),
            "--epsilon uses every row in every round: drop --robust and --fraction",
        ),
        (
            plan.wide > 0 and not plan.wide_possible,
            "--wide needs a solved linear head: drop it, or drop --start zero, --hidden, --epsilon and "
            "--multi-label",
        ),
        (plan.labels is not None and len(set(plan.labels)) < 2, "--labels needs at least two labels"),
    ]
    for conflict, reason in conflicts:
        if conflict:
            raise BadInput(reason)
    return structs.replace(
        plan,
        strategy=plan.strategy_name,
        tune="head" if plan.private else plan.tune,
        labels=None if plan.labels is None else tuple(sorted(set(plan.labels))),
    )


def shared_fields(plan: Plan, model_digest: str, reading_digest: str | None = None) -> dict[str, str]:
    """The plan as members compare it, by flag name. A model is its content; ε may differ in value."""
    fields = {name.replace("_", "-"): _as_flag(value) for name, value in structs.asdict(plan).items()}
    fields |= {"model": model_digest, "epsilon": "set" if plan.private else "unset"}
    fields["prompt"] = msgspec.json.encode(plan.prompt).decode()  # in quotes, as its spaces matter
    return fields | ({READING: reading_digest} if reading_digest else {})


def encoder_settings(fields: Mapping[str, str]) -> PlanFlags:
    """Read back from another peer's `shared_fields`."""
    try:
        words = {name: fields[name.replace("_", "-")] for name in ENCODER_SETTINGS}
        plan = msgspec.convert(
            words | {"prompt": msgspec.json.decode(words["prompt"], type=str)}, Plan, strict=False
        )
    except (KeyError, msgspec.MsgspecError) as error:
        raise BadInput(
            f"another peer's encoder has settings that can't be used ({error}): "
            "install the same fedp2p on both, or name an encoder with --model"
        ) from error
    return {name: getattr(plan, name) for name in ENCODER_SETTINGS}


def _as_flag(value: object) -> str:
    if value is None or value is False or value == ():
        return "unset"
    if value is True:
        return "set"
    if not isinstance(value, tuple):
        return str(value)
    listing = ",".join(map(str, value))
    if len(listing) <= MAX_FLAG_CHARS:
        return listing
    return f"{len(value)} items ({hashlib.sha256(listing.encode()).hexdigest():.16}): {listing:.100}..."
