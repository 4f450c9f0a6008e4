"""Whether the fast path agrees with transformers: checked once for each user, and then remembered."""

import hashlib
import logging
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from fedp2p.learner import encoder
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.tokenizer import file_hashes
from fedp2p.learner.stock.asking import Unanswered, ask

log = logging.getLogger(__name__)

LIBRARIES = ("torch", "transformers", "tokenizers")
VERDICTS = {"same": "", "token ids": "token ids", "vectors": "vectors"}  # as a file has it: the difference


def fast_path_agrees(folder: Path, digest: str, cache_folder: Path | None) -> bool:
    try:
        difference = _difference(folder, _key(folder, digest or pretrained.digest(folder)), cache_folder)
    except Unanswered as error:  # then the general path is unlikely to work either
        log.warning("the fast path runs unchecked, as transformers failed on this encoder (%s)", error)
        return True
    if difference:
        log.warning("the fast path's %s differ from those of transformers, which runs instead", difference)
    return not difference


def _difference(folder: Path, key: str, cache_folder: Path | None) -> str:
    """Each peer has a cache folder of its own, so that is only the second choice."""
    for place in filter(None, [pretrained.notes_folder(), cache_folder]):
        file = place / f"{key}.verdict"
        with suppress(OSError):
            return _remembered(file) if _is_known(file) else _check_once(folder, file)
    return ask("difference", str(folder))


def _is_known(file: Path) -> bool:
    return file.exists() and file.read_text(errors="replace") in VERDICTS


def _remembered(file: Path) -> str:
    return VERDICTS[file.read_text()]


def _check_once(folder: Path, file: Path) -> str:
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock"), mode=0o600):
        if _is_known(file):
            return _remembered(file)
        file.touch(mode=0o600)
        difference = ask("difference", str(folder))
        with suppress(OSError):
            file.write_text(difference or "same")
        return difference


def _key(folder: Path, digest: str) -> str:
    """A hash of all that a verdict depends on, the fast path's own source included."""
    files = [folder / "config.json", *sorted(Path(encoder.__file__).parent.glob("*.py"))]
    content = hashlib.sha256(repr([digest, *map(version, LIBRARIES), file_hashes(folder)]).encode())
    for file in files:
        content.update(file.read_bytes())
    return content.hexdigest()[:32]
