"""Find a pretrained encoder and name it by its content. Imports no torch, and never runs a model's code."""

import hashlib
import json
import os
import re
from contextlib import suppress
from fnmatch import filter as matching
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from fedp2p.errors import BadInput
from fedp2p.learner.encoder import declared, hub
from fedp2p.learner.encoder.architecture import Architecture
from fedp2p.learner.encoder.kind import require_encoder
from fedp2p.learner.encoder.tensor_index import SHARDS, StoredTensor, index_tensors, weight_files
from fedp2p.learner.stock.asking import NoVerdict, ask

SHARD_INDEX = "model.safetensors.index.json"


class RecordedEncoder(NamedTuple):
    """The encoder of a version or a federation. The digests say which it is, and the commit only where."""

    weights: str
    reading: str | None  # format 1 stored none
    commit: str = ""  # on Hugging Face; none for a folder, or from an earlier release

    def is_in(self, folder: Path) -> bool:
        return digest(folder) == self.weights and self.reading in (None, reading_digest(folder))


def locate(name_or_dir: str | Path, recorded: RecordedEncoder | None = None) -> Path:
    """A checked model folder: the given one, or else from the Hugging Face cache, or else downloaded.

    Of a name's commits, one with the recorded encoder is preferred to the latest.
    """
    folder = _find(name_or_dir, recorded)
    _check_tokenizer(folder, str(name_or_dir))
    return folder


def locate_same(name_or_dir: str, weights: str, reading: str | None, commit: str = "") -> Path:
    """The folder of the encoder that has these digests."""
    recorded = RecordedEncoder(weights, reading, commit)
    folder = locate(name_or_dir, recorded)
    if not recorded.is_in(folder):
        raise BadInput(
            f"{name_or_dir} is not the encoder that this model was trained on: name that one with --model"
        )
    return folder


def commit_of(folder: Path) -> str:
    """Empty unless the folder is a snapshot in a Hugging Face cache."""
    is_snapshot = folder.parent.name == "snapshots" and re.fullmatch("[0-9a-f]{40}", folder.name)
    return folder.name if is_snapshot else ""


def notes_folder() -> Path:
    """For what is known about models, and about nobody's rows. All of a user's peers share it."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE) / "fedp2p"


def _find(name_or_dir: str | Path, recorded: RecordedEncoder | None) -> Path:
    name, local = str(name_or_dir), Path(name_or_dir).expanduser()
    if os.path.isdir(local):  # noqa: PTH112 (never raises, though the working folder be closed)
        return _checked(local.resolve(), name)
    if os.path.lexists(local) or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise BadInput(f"{name} is not a folder: give --model a model's folder or its Hugging Face name")
    if recorded and (folder := _recorded(name, recorded)):
        return folder
    return _cached(name) or _checked(_download(name), name)


def digest(folder: Path) -> str:
    """A hash of the encoder's tensors, whatever their files, order and prefixes."""
    versions = tuple(file.stat().st_mtime_ns for file in weight_files(folder))
    return _digest(tuple(index_tensors(folder).items()), versions)


def reading_digest(folder: Path) -> str:
    """A hash of what `digest` leaves out: how texts become ids, and what the config makes of the tensors.

    Peers compare it and checkpoints store it, so its value for a folder must never change.
    """
    from fedp2p.learner.encoder.tokenizer import FolderTokenizer, file_hashes, needs_transformers

    reading = file_hashes(folder) if needs_transformers(folder) else FolderTokenizer.read(folder).behaviour()
    content = [Architecture.read(folder).digest(), reading]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


@lru_cache(maxsize=8)
def _digest(tensors: tuple[tuple[str, StoredTensor], ...], _versions: tuple[int, ...]) -> str:
    content = hashlib.sha256()
    for name, tensor in tensors:
        content.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        for piece in tensor.pieces():
            content.update(piece)
    return content.hexdigest()[:32]


def _checked(folder: Path, name: str) -> Path:
    require_encoder(folder, name)
    Architecture.read(folder)
    if not weight_files(folder):
        raise BadInput(
            f"the model {name} has no model.safetensors, and pickled weights are never loaded: "
            "choose another model, or save it again with save_pretrained"
        )
    _require_vocabulary(folder, name)
    index_tensors(folder)
    return folder


def _require_vocabulary(folder: Path, name: str) -> None:
    from fedp2p.learner.encoder.tokenizer import VOCABULARY_FILES  # not needed for --help

    if not any((folder / file).exists() for file in VOCABULARY_FILES):
        raise BadInput(f"the model {name} has no tokenizer: save its tokenizer.json beside its weights")


def _check_tokenizer(folder: Path, name: str) -> None:
    from fedp2p.learner.encoder.tokenizer import FolderTokenizer, needs_transformers

    _require_vocabulary(folder, name)
    if not needs_transformers(folder):
        FolderTokenizer.read(folder)
        return
    try:
        refusal = ask("tokenizer_refusal", str(folder))
    except NoVerdict as error:
        refusal = f"can't load the tokenizer in {folder} ({error}): copy the model again"
    if refusal:
        raise BadInput(refusal)


def _recorded(name: str, recorded: RecordedEncoder) -> Path | None:
    """Any program's download moves the cache on to the latest commit, and leaves the older ones there."""
    for folder in sorted(hub.cached_snapshots(name), key=lambda one: one.name != recorded.commit):
        with suppress(BadInput, OSError):  # such as a download that was cut short
            if recorded.is_in(_checked(folder, name)):
                return folder
    return _checked(_download(name, recorded.commit), name) if recorded.commit else None


def _cached(name: str) -> Path | None:
    with suppress(BadInput, ValueError):  # such as a download that was cut short
        if folder := hub.cached_snapshot(name):
            _complete(name, _checked(folder, name))
            return folder
    return None


def _complete(name: str, folder: Path) -> None:
    """Earlier releases and transformers fetch a model without some of sentence-transformers' files."""
    with suppress(Exception):  # such as no network; the hub's client raises its HTTP library's errors too
        if not _completion_note(folder).exists() or _lacking_pooling(folder):
            hub.probe(name, folder)
            _fetch_declarations(name, folder)


def _fetch_declarations(name: str, folder: Path) -> None:
    hub.fetch(name, folder, declared.FILES)
    hub.fetch(name, folder, _lacking_pooling(folder))
    with suppress(OSError):
        notes_folder().mkdir(parents=True, exist_ok=True)
        _completion_note(folder).touch()


def _lacking_pooling(folder: Path) -> list[str]:
    with suppress(BadInput):  # it is refused when a plan needs it
        if (file := declared.named_pooling_file(folder)) and not (folder / file).exists():
            return [file]
    return []


def _completion_note(folder: Path) -> Path:
    """Without it, a model that has no such files would be asked for them at every start."""
    return notes_folder() / f"{hashlib.sha256(bytes(folder)).hexdigest()[:32]}.complete"


def _download(name: str, commit: str = "") -> Path:
    """Small files come first, so that an unusable model is refused before its weights are fetched."""
    from fedp2p.learner.encoder.tokenizer import TOKENIZER_FILES

    try:
        folder = hub.fetch_config(name, commit)
        require_encoder(folder, name)
        Architecture.read(folder)
        hub.fetch(name, folder, [*TOKENIZER_FILES, SHARD_INDEX])
        _fetch_declarations(name, folder)
        if not weight_files(folder):
            _check_tokenizer(folder, name)
        hub.fetch(name, folder, _weight_names(folder))
        return folder
    except BadInput:
        raise
    except Exception as error:  # the hub's client raises its HTTP library's errors beside its own
        raise BadInput(hub.why_no_download(name, error)) from None


def _weight_names(folder: Path) -> list[str]:
    index = folder / SHARD_INDEX
    shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else set()
    return matching(sorted(shards), SHARDS) or ["model.safetensors"]
