"""Whether the fast path agrees with transformers: checked once for each user, and then remembered."""

import hashlib
import logging
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from fedp2p.errors import BadInput
from fedp2p.learner import encoder
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.architecture import Architecture
from fedp2p.learner.encoder.tokenizer import needs_transformers
from fedp2p.learner.stock.asking import NoVerdict, ask
from fedp2p.learner.stock.recorded import content_key, record_of

log = logging.getLogger(__name__)

LIBRARIES = ("torch", "transformers", "tokenizers")
SAME = "same"
VERDICTS = (SAME, "token ids", "vectors")


def fast_path_covers(folder: Path) -> bool:
    return Architecture.read(folder).covered and not needs_transformers(folder)


def check_early(folder: Path, digest: str) -> None:
    """Before a learner imports torch, so that the two don't hold memory at once. Faults are told later."""
    with suppress(BadInput, OSError, NoVerdict):
        if fast_path_covers(folder) and not record_of(folder, digest):
            _verdict_in(pretrained.notes_folder(), folder, digest)


def fast_path_agrees(folder: Path, digest: str, cache_folder: Path | None) -> bool:
    try:
        verdict = _verdict(folder, digest, cache_folder)
    except NoVerdict as error:  # then the general path is unlikely to work either
        log.warning("the fast path runs unchecked, as transformers failed on this encoder (%s)", error)
        return True
    if verdict != SAME:
        log.warning("the fast path's %s differ from those of transformers, which runs instead", verdict)
    return verdict == SAME


def _verdict(folder: Path, digest: str, cache_folder: Path | None) -> str:
    """Each peer has a cache folder of its own, so that is only the second choice."""
    for place in filter(None, [pretrained.notes_folder(), cache_folder]):
        with suppress(OSError):
            return _verdict_in(place, folder, digest)
    return _check(folder)


def _verdict_in(place: Path, folder: Path, digest: str) -> str:
    file = place / f"{_key(folder, digest)}.verdict"
    if verdict := _remembered(file):  # which needs no right to write there
        return verdict
    place.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock"), mode=0o600):
        if verdict := _remembered(file):
            return verdict
        file.touch(mode=0o600)
        verdict = _check(folder)
        with suppress(OSError):
            file.write_text(verdict)
        return verdict


def _remembered(file: Path) -> str | None:
    verdict = file.read_text(errors="replace") if file.exists() else None
    return verdict if verdict in VERDICTS else None


def _check(folder: Path) -> str:
    return ask("difference", str(folder)) or SAME


def _key(folder: Path, digest: str) -> str:
    """A hash of all that a verdict depends on, the fast path's own source included."""
    content = hashlib.sha256(repr([content_key(folder, digest), *map(version, LIBRARIES)]).encode())
    for file in sorted(Path(encoder.__file__).parent.glob("*.py")):
        content.update(file.read_bytes())
    return content.hexdigest()[:32]
