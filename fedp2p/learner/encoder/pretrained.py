"""Find a pretrained encoder and name it by its content. Imports no torch, and never runs a model's code."""

import errno
import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import filter as matching
from functools import lru_cache
from pathlib import Path

from fedp2p.errors import BadInput
from fedp2p.learner.encoder.architecture import Architecture
from fedp2p.learner.encoder.kind import require_encoder
from fedp2p.learner.encoder.tensor_index import SHARDS, StoredTensor, index_tensors, weight_files
from fedp2p.learner.stock.asking import Unanswered, ask

SENTENCE_TRANSFORMERS_FILES = [
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
]
SHARD_INDEX = "model.safetensors.index.json"
HUB_PATIENCE_S = 3  # for files that a cached model can do without
FOLDER_ERRORS = (errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT)


def locate(name_or_dir: str | Path) -> Path:
    """A checked model folder: the given one, or else from the Hugging Face cache, or else downloaded."""
    folder = _find(name_or_dir)
    _check_tokenizer(folder, str(name_or_dir))
    return folder


def locate_same(name_or_dir: str, weights: str, reading: str | None) -> Path:
    """The folder of the encoder that has these digests. Format 1 stored none of its reading."""
    folder = locate(name_or_dir)
    if digest(folder) != weights or reading not in (None, reading_digest(folder)):
        raise BadInput(
            f"{name_or_dir} is not the encoder that this model was trained on: name that one with --model"
        )
    return folder


def notes_folder() -> Path:
    """For what is known about models, and about nobody's rows. All of a user's peers share it."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE) / "fedp2p"


def _find(name_or_dir: str | Path) -> Path:
    name, local = str(name_or_dir), Path(name_or_dir).expanduser()
    if os.path.isdir(local):  # noqa: PTH112 (never raises, though the working folder be closed)
        return _checked(local.resolve(), name)
    if os.path.lexists(local) or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise BadInput(f"{name} is not a folder: give --model a model's folder or its Hugging Face name")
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
    except Unanswered as error:
        refusal = f"can't load the tokenizer in {folder} ({error}): copy the model again"
    if refusal:
        raise BadInput(refusal)


def _cached(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache  # slow to import, and a folder doesn't need it

    try:
        config = try_to_load_from_cache(name, "config.json")
        folder = _checked(Path(config).parent, name) if isinstance(config, str) else None
    except (BadInput, ValueError):  # such as a download that was cut short
        return None
    if folder is not None:
        _complete(name, folder)
    return folder


def _complete(name: str, folder: Path) -> None:
    """Version 0.1.0 and transformers fetch a model without sentence-transformers' files."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with suppress(Exception):  # such as no network; the hub's client raises its HTTP library's errors too
        if not _completion_note(folder).exists():
            # One short attempt comes first, since a download would try again and again.
            get_hf_file_metadata(
                hf_hub_url(name, "config.json", revision=folder.name), timeout=HUB_PATIENCE_S
            )
            _fetch(name, folder, SENTENCE_TRANSFORMERS_FILES)
            _note_completion(folder)


def _completion_note(folder: Path) -> Path:
    """Without it, a model that has no such files would be asked for them at every start."""
    return notes_folder() / f"{hashlib.sha256(bytes(folder)).hexdigest()[:32]}.complete"


def _note_completion(folder: Path) -> None:
    with suppress(OSError):
        notes_folder().mkdir(parents=True, exist_ok=True)
        _completion_note(folder).touch()


def _download(name: str) -> Path:
    """Small files come first, so that an unusable model is refused before its weights are fetched."""
    from huggingface_hub import hf_hub_download

    from fedp2p.learner.encoder.tokenizer import TOKENIZER_FILES

    try:
        folder = Path(hf_hub_download(name, "config.json")).parent
        require_encoder(folder, name)
        Architecture.read(folder)
        _fetch(name, folder, [*TOKENIZER_FILES, *SENTENCE_TRANSFORMERS_FILES, SHARD_INDEX])
        _note_completion(folder)
        if not weight_files(folder):
            _check_tokenizer(folder, name)
        _fetch(name, folder, _weight_names(folder))
        return folder
    except BadInput:
        raise
    except Exception as error:  # the hub's client raises its HTTP library's errors beside its own
        raise BadInput(_why_no_download(name, error)) from None


def _weight_names(folder: Path) -> list[str]:
    index = folder / SHARD_INDEX
    shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else set()
    return matching(sorted(shards), SHARDS) or ["model.safetensors"]


def _fetch(name: str, folder: Path, files: Iterable[str]) -> None:
    """Those of the files that the folder's commit has. Each is asked for by name: some mirrors list none."""
    from huggingface_hub import hf_hub_download

    for file in files:
        try:
            hf_hub_download(name, file, revision=folder.name)
        except OSError as error:
            if 404 not in _http_statuses(error):
                raise


def _http_statuses(error: Exception) -> set[int | None]:
    causes = (error, error.__cause__)
    return {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}


def _why_no_download(name: str, error: Exception) -> str:
    from huggingface_hub import constants, errors

    if any(isinstance(cause, errors.GatedRepoError) for cause in (error, error.__cause__)):
        return (
            f"the model {name!r} is gated: accept its terms on its Hugging Face page, "
            "then run `hf auth login` or set HF_TOKEN"
        )
    if _http_statuses(error) & {401, 403, 404} or isinstance(error, errors.HFValidationError):
        return (
            f"no model {name!r} is available, as a folder or on Hugging Face: "
            "check --model's spelling, or set HF_TOKEN if the model is private"
        )
    cause, remedy = getattr(error, "strerror", None) or "Hugging Face can't be reached", "check the network"
    if constants.HF_HUB_OFFLINE:
        cause, remedy = (
            "offline mode is on, and it is not in the cache",
            "unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE",
        )
    elif getattr(error, "errno", None) in FOLDER_ERRORS:
        remedy = "set HF_HOME to a writable folder with room"
    return (
        f"can't download the model {name!r} ({cause}): "
        f"{remedy}, or copy the model here and give its folder to --model"
    )
