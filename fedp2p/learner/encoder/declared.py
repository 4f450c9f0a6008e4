"""The pooling, length and prompt that an encoder's sentence-transformers files declare. Imports no torch."""

import logging
from collections.abc import Callable, Container
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from fedp2p.config.plan import MAX_LENGTH, MAX_PROMPT_CHARS, MIN_LENGTH
from fedp2p.errors import BadInput

log = logging.getLogger(__name__)
T = TypeVar("T")

MODULES, USUAL_POOLING = "modules.json", "1_Pooling/config.json"
LENGTH, PROMPTS = "sentence_bert_config.json", "config_sentence_transformers.json"
FILES = (MODULES, USUAL_POOLING, LENGTH, PROMPTS)
# Those that only a model's card declares, by the digest of its weights, so that a copy has them too.
CARD_PROMPTS = {"ff258e3f6ed016973dd06155dda6fe8d": "query: "}  # intfloat/e5-small-v2
POOLINGS = {
    "cls": "first",
    "cls_token": "first",
    "mean": "mean",
    "mean_tokens": "mean",
    "max": "max",
    "max_tokens": "max",
}


class _Module(Struct):
    type: str
    path: str = ""


class _Transformer(Struct):
    max_seq_length: Annotated[int, Meta(ge=1)] | None = None


class _Tokenizer(Struct):
    model_max_length: Annotated[float, Meta(ge=1)] | None = None  # 1e30 stands for no limit


class _Prompts(Struct):
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None


def declared_settings(folder: Path, given: Container[str] = ()) -> dict[str, Any]:
    """By the plan's field names. Those in `given` are not read, so a flag gets round a bad file."""
    readers: dict[str, Callable[[Path], object]] = {
        "pooling": _pooling,
        "max_length": _max_length,
        "prompt": _prompt,
    }
    settings = {}
    for field, read in readers.items():
        try:
            if field not in given and (value := read(folder)):
                settings[field] = value
        except BadInput as error:
            raise BadInput(f"{error}: mend that file, or give --{field.replace('_', '-')}") from None
    return settings


def named_pooling_file(folder: Path) -> str | None:
    """Within the folder."""
    modules = _read(folder / MODULES, list[_Module]) or []
    place = next((Path(one.path) for one in modules if one.type.endswith(".Pooling")), None)
    if place and (place.is_absolute() or ".." in place.parts):
        raise BadInput(f"{folder / MODULES} puts the pooling outside the model's folder")
    return (place / "config.json").as_posix() if place else None


def _pooling_config(folder: Path) -> dict[str, object]:
    named = named_pooling_file(folder)
    config = _read(folder / (named or USUAL_POOLING), dict[str, object])
    if named and config is None:
        raise BadInput(f"{folder / MODULES} names {named}, which is missing")
    return config or {}


def _pooling(folder: Path) -> str | None:
    config = _pooling_config(folder)
    # Older files have a switch for each mode, and newer ones name the modes.
    named = config.get("pooling_mode") or [
        key.removeprefix("pooling_mode_") for key, on in config.items() if "pooling_mode_" in key and on
    ]
    modes = [str(mode) for mode in (named if isinstance(named, list) else [named])]
    if len(modes) == 1 and modes[0] in POOLINGS:
        return POOLINGS[modes[0]]
    if modes:
        log.warning(
            "the encoder pools by %.100s, which fedp2p lacks, so the mean is used", " and ".join(modes)
        )
    return "mean" if modes else None


def _max_length(folder: Path) -> int | None:
    config = _read(folder / LENGTH, _Transformer)
    length: float | None = config.max_seq_length if config else None
    if length is None and (config or (folder / MODULES).exists()):  # newer files leave it to the tokenizer
        length = (_read(folder / "tokenizer_config.json", _Tokenizer) or _Tokenizer()).model_max_length
    return int(min(max(length, MIN_LENGTH), MAX_LENGTH)) if length else None


def _prompt(folder: Path) -> str | None:
    path = folder / PROMPTS
    config = _read(path, _Prompts) or _Prompts()
    prompts = config.prompts or {}
    for_the_task = (name for name in prompts if name.casefold() == "classification")
    prompt = prompts.get(next(for_the_task, config.default_prompt_name or ""))
    if prompt and (len(prompt) > MAX_PROMPT_CHARS or "\0" in prompt):
        raise BadInput(f"the prompt in {path} is not plain text of up to {MAX_PROMPT_CHARS} characters")
    if prompt and _pooling_config(folder).get("include_prompt") is False:
        # All tokens are pooled here. With no prompt, that gives the very vectors of sentence-transformers.
        log.info("the encoder leaves its prompt out of the pooling, which fedp2p can't, so none is used")
        return None
    return prompt


def _read(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise BadInput(f"can't read {path} ({error})") from None
