"""What every member of a federation must share."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, structs

from fedp2p.config.option import as_key, flag
from fedp2p.errors import BadInput

DEFAULT_MODEL = "intfloat/e5-small-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_WIDE = 1536
CLASSIFIER_TASKS = ("labels", "tags")
BUILT_IN_TASKS = (*CLASSIFIER_TASKS, "entities")
ENCODER_SETTINGS = ("pooling", "max_length", "prompt", "pieces", "wide")  # they go with an encoder
# A task file builds its own module and reads its own rows, so these mean nothing to it.
TEXT_SETTINGS = (
    *("model", *ENCODER_SETTINGS, "markup", "labels"),
    *("tune", "hidden", "activation", "dropout", "start", "recipe"),
)
NO_ENCODER = "no-encoder"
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
Several = Annotated[int, Meta(ge=1, le=100_000)]
TokenLimit = Annotated[int, Meta(ge=MIN_LENGTH, le=MAX_LENGTH)]
LayerSize = Annotated[int, Meta(ge=1, le=2048)]
Prompt = Annotated[str, Meta(max_length=MAX_PROMPT_CHARS)]
HubCommit = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40})?\Z")]  # of an encoder, if it is known
PlanFlags = Mapping[str, Any]  # checked values for some of the plan's fields


class Plan(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`draft` makes one of flags, and fills in what follows from them."""

    federation: Annotated[
        str, flag("keeps federations on one network apart", "NAME", min_length=1, max_length=60)
    ] = "default"
    task: Annotated[
        str,
        flag("labels (one a text), tags (any number), entities, or your own", "NAME|FILE.py", min_length=1),
    ] = "labels"
    model: Annotated[
        str, flag("the encoder (default: the federation's, or by language)", "NAME_OR_DIR", min_length=1)
    ] = DEFAULT_MODEL
    mode: Annotated[Literal["aggregate", "gossip"], flag("one aggregator, or small groups")] = "aggregate"
    strategy: Annotated[
        str | None,
        flag("sync (default), fedavg (with --tune full), fedprox, fedadam, scaffold, average, or FILE.py"),
    ] = None
    tune: Annotated[Literal["head", "lora", "full"], flag("which weights train")] = "lora"
    epochs: Annotated[
        Several | None, flag("passes over all rows in a run (default: 3; more for few rows, fewer for many)")
    ] = None
    local_epochs: Annotated[int, flag("passes between averages, under fedavg", ge=1, le=1_000)] = 1
    fraction: Annotated[float, flag("the share of the members drawn for each round", "C", gt=0, le=1)] = 1.0
    max_length: Annotated[
        TokenLimit, flag("tokens read of each text (default: the encoder's own, or 256)")
    ] = 256
    pieces: Annotated[int, flag("read a long text in up to N pieces of --max-length tokens", ge=1, le=64)] = 1
    prompt: Annotated[Prompt, flag("goes before every text (default: the encoder's own)", "TEXT")] = ""
    markup: Annotated[
        Literal["strip", "keep"], flag("read only the words of mail and HTML, or each text as it is")
    ] = "strip"
    seed: Annotated[int, flag("of the initial values and the order of rows", ge=0, lt=2**32)] = 0
    labels: Annotated[Labels | None, flag("drop rows with other labels (default: keep all)", "A,B")] = None
    rate: Annotated[float, flag("the peak learning rate (default: by strategy)", gt=0, le=10)] | None = None
    batch_size: Annotated[
        Several | None, flag("rows in a sync round (default: 64 or 128), or in a local step (default: 16)")
    ] = None
    pooling: Annotated[
        Literal["first", "mean", "max", "minmax"],
        flag("how tokens become one vector (default: the encoder's own, or first)"),
    ] = "first"
    hidden: Annotated[
        tuple[LayerSize, ...], flag("sizes of the head's hidden layers", "N,N", max_length=4)
    ] = ()
    activation: Annotated[Literal["relu", "tanh", "gelu"], flag("after each hidden layer")] = "relu"
    dropout: Annotated[float, flag("in the head", "P", ge=0, lt=1)] = 0.0
    start: Annotated[Literal["solved", "zero"], flag("the head that training starts from")] = "solved"
    wide: Annotated[int, flag("random features that a solved head may add", ge=0, le=MAX_WIDE)] = DEFAULT_WIDE
    recipe: Annotated[
        Literal["short", "long"], flag("for many rows under a wide head: two epochs, or three and a refit")
    ] = "short"
    bits: Annotated[
        Literal[16, 8] | None, flag("the width of an update's values (default: 16, or 8 under a wide head)")
    ] = None
    masking: Annotated[Literal["auto", "required", "off"], flag("hide each update in the sum")] = "auto"
    robust: Annotated[Literal["off", "clip", "trimmed", "median"], flag("against bad updates")] = "off"
    epsilon: Annotated[float, flag("the budget of differential privacy", "E", ge=0.05, le=100)] | None = None

    @property
    def multi_label(self) -> bool:
        return self.task == "tags"

    @property
    def from_a_file(self) -> bool:
        """Whether its task is a user's own."""
        return self.task not in BUILT_IN_TASKS

    @property
    def plug_ins(self) -> list[str]:
        """The fields that name a user's file."""
        named = {"strategy": self.base_strategy != self.strategy_name, "task": self.from_a_file}
        return [field for field, is_file in named.items() if is_file]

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
        return self.task == "labels" and self.start == "solved" and not (self.hidden or self.private)


def draft(flags: PlanFlags) -> Plan:
    """These flags over the defaults. What its encoder declares needs a download, and `resolve` adds it."""
    plan = Plan(**flags)
    if flags.get("wide") and not plan.wide_possible:
        raise BadInput(
            "--wide needs a solved linear head: drop it, or drop --start zero, --hidden, --epsilon, "
            "--multi-label and --task"
        )
    if flags.get("markup") == "strip" and plan.task == "entities":
        raise BadInput("entities are found in each text as it is: drop --markup strip")
    return settle(plan)


def settle(plan: Plan) -> Plan:
    """Refuse flags that can't work together, and fill in what follows from the rest."""
    if plan.from_a_file:
        unused = {field: getattr(Plan(), field) for field in TEXT_SETTINGS}
        plan = structs.replace(plan, **unused | {"model": NO_ENCODER})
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
            plan.private and plan.from_a_file,
            "--epsilon can't bound what a task file sends: drop one of --epsilon and --task",
        ),
        (
            plan.task == "entities" and plan.private,
            "--epsilon is not built for entities: drop one of --epsilon and --task",
        ),
        (
            plan.task == "entities" and (plan.tune == "head" or bool(plan.hidden)),
            "entities are learnt in the encoder, under a linear head: drop --tune head and --hidden",
        ),
        (
            plan.labels is not None and len(set(plan.labels)) < 2 and plan.task != "entities",
            "--labels needs at least two labels",
        ),
    ]
    for conflict, reason in conflicts:
        if conflict:
            raise BadInput(reason)
    return structs.replace(
        plan,
        strategy=plan.strategy_name,
        tune="head" if plan.private else plan.tune,
        markup="keep" if plan.task == "entities" else plan.markup,
        pieces=1 if plan.task == "entities" else plan.pieces,  # every text is read whole
        wide=plan.wide if plan.wide_possible else 0,
        labels=None if plan.labels is None else tuple(sorted(set(plan.labels))),
    )


def shared_fields(plan: Plan, model_digest: str, reading_digest: str | None = None) -> dict[str, str]:
    """The plan as members compare it, by flag name. A model is its content; ε may differ in value."""
    fields = {as_key(name): _as_flag(value) for name, value in structs.asdict(plan).items()}
    fields |= {"model": model_digest, "epsilon": "set" if plan.private else "unset"}
    fields["prompt"] = msgspec.json.encode(plan.prompt).decode()  # in quotes, as its spaces matter
    return fields | ({READING: reading_digest} if reading_digest else {})


def as_flags(plan: Plan, fields: Iterable[str] | None = None) -> str:
    """For people to read: these fields, or else all that are set."""
    shown = shared_fields(plan, plan.model) | {"epsilon": _as_flag(plan.epsilon)}
    if plan.from_a_file and fields is None:
        shown |= dict.fromkeys(map(as_key, TEXT_SETTINGS), "unset")
    keys = (
        [key for key in shown if shown[key] not in ("unset", '""')] if fields is None else map(as_key, fields)
    )
    return " ".join(f"--{key} {shown[key]}" for key in keys)


def _as_flag(value: object) -> str:
    if value is None or value == ():
        return "unset"
    if not isinstance(value, tuple):
        return str(value)
    listing = ",".join(_quoted(str(item)) for item in value)
    if len(listing) <= MAX_FLAG_CHARS:
        return listing
    return f"{len(value)} items ({hashlib.sha256(listing.encode()).hexdigest():.16}): {listing:.100}..."


def _quoted(item: str) -> str:
    """As in a CSV line, so that no two lists look alike."""
    return '"' + item.replace('"', '""') + '"' if "," in item or '"' in item else item
