"""Find a pretrained encoder and name it by its content. Imports no torch, and never runs a model's code."""

import errno
import hashlib
import json
from functools import lru_cache
from pathlib import Path

from fedp2p.errors import BadInput
from fedp2p.learner.encoder.architecture import Architecture
from fedp2p.learner.encoder.tensor_index import StoredTensor, index_tensors, weight_files

VOCABULARY_FILES = ["tokenizer.json", "vocab.txt", "vocab.json"]
DOWNLOADED_FILES = [
    *VOCABULARY_FILES,
    "config.json",
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
]
FOLDER_ERRORS = (errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT)


def locate(name_or_dir: str | Path) -> Path:
    """A checked model folder: the given one, or else from the Hugging Face cache, or else downloaded."""
    from fedp2p.learner.encoder.tokenizer import FolderTokenizer  # not needed for --help

    folder = _find(name_or_dir)
    FolderTokenizer.read(folder)
    return folder


def _find(name_or_dir: str | Path) -> Path:
    name, local = str(name_or_dir), Path(name_or_dir).expanduser()
    if local.is_dir():
        return _checked(local.resolve(), name)
    if local.exists() or name.startswith((".", "/", "~")) or name.count("/") > 1:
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
    from fedp2p.learner.encoder.tokenizer import FolderTokenizer

    content = [Architecture.read(folder).digest(), FolderTokenizer.read(folder).behaviour()]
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
    Architecture.read(folder)
    if not weight_files(folder):
        raise BadInput(
            f"the model {name} has no model.safetensors, and pickled weights are never loaded: "
            "choose another model, or save it again with save_pretrained"
        )
    if not any((folder / file).exists() for file in VOCABULARY_FILES):
        raise BadInput(f"the model {name} has no tokenizer: save its tokenizer.json beside its weights")
    index_tensors(folder)
    return folder


def _cached(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache  # slow to import, and a folder doesn't need it

    try:
        config = try_to_load_from_cache(name, "config.json")
        return _checked(Path(config).parent, name) if isinstance(config, str) else None
    except (BadInput, ValueError):  # such as a download that was cut short
        return None


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        # The config comes first, so that an unsupported model is refused before its weights are fetched.
        Architecture.read(Path(hf_hub_download(name, "config.json")).parent)
        return Path(snapshot_download(name, allow_patterns=DOWNLOADED_FILES))
    except BadInput:
        raise
    except Exception as error:  # the hub's client raises its HTTP library's errors beside its own
        raise BadInput(_why_no_download(name, error)) from None


def _why_no_download(name: str, error: Exception) -> str:
    from huggingface_hub import constants, errors

    causes = (error, error.__cause__)
    if any(isinstance(cause, errors.GatedRepoError) for cause in causes):
        return (
            f"the model {name!r} is gated: accept its terms on its Hugging Face page, "
            "then run `hf auth login` or set HF_TOKEN"
        )
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}
    if statuses & {401, 403, 404} or isinstance(error, errors.HFValidationError):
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
