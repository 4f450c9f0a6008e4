"""Open an exported folder of either format."""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from fedp2p.config.plan import MAX_LENGTH
from fedp2p.errors import BadInput, Failure
from fedp2p.export import manifest as files
from fedp2p.export.manifest import Manifest
from fedp2p.export.onnx.runner import OnnxRunner
from fedp2p.export.tokenizer import CONFIG_FILE, read_tokenizer
from fedp2p.learner.encoder.tokens import TextReader
from fedp2p.model import Floats
from fedp2p.serving.finder import Finder
from fedp2p.serving.machine import Machine
from fedp2p.serving.predictor import Predictor
from fedp2p.storage.files import Damaged, read_record
from fedp2p.tasks.entities.tagged import Tagged
from fedp2p.tasks.entities.tags import tag_count

STOCK_CONFIG = "config.json"
FIRST_TEXT = "A first text."
REMEDY = "copy the whole folder again, or export it again"


class _StockConfig(msgspec.Struct):
    id2label: dict[int, str] = {}
    architectures: list[str] = []


class _TokenizerConfig(msgspec.Struct):
    model_max_length: int


def is_export(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (files.FILE, files.ONNX_FILE, STOCK_CONFIG))


def open_export(folder: Path, machine: Machine) -> Predictor:
    try:
        manifest = read_record(folder / files.FILE, Manifest, files.FORMAT) or _of_an_older_export(folder)
        if manifest.entities:
            tag = _tagger(folder, manifest, machine)
            predictor: Predictor = Finder(manifest, tag)
            fits = tag([FIRST_TEXT])[0].chances.shape[1] == tag_count(len(manifest.labels))
        else:
            predictor = Predictor(manifest, probabilities := _runner(folder, manifest, machine))
            fits = probabilities([FIRST_TEXT]).shape == (1, len(manifest.labels))
        if not fits:
            raise Damaged("its files list different labels")
    except Failure:
        raise
    except Exception as error:  # each library raises its own
        cause = " ".join(str(error).split())[:200]
        raise BadInput(f"can't load the export in {folder} ({cause}): {REMEDY}") from None
    return predictor


def _runner(folder: Path, manifest: Manifest, machine: Machine) -> Callable[[Sequence[str]], Floats]:
    reader = read_tokenizer(folder, manifest)
    if manifest.agreement is None:
        from fedp2p.export.stock_runner import StockRunner  # imports torch and transformers

        return StockRunner(folder, reader, manifest, machine.torch_device()).probabilities
    return _on_onnx(folder, reader, manifest, machine).probabilities


def _tagger(folder: Path, manifest: Manifest, machine: Machine) -> Callable[[Sequence[str]], list[Tagged]]:
    reader = read_tokenizer(folder, manifest)
    if manifest.agreement is None:
        from fedp2p.export.entities import StockTagger  # imports torch and transformers

        return StockTagger(folder, reader, machine.torch_device()).tagged
    return _on_onnx(folder, reader, manifest, machine).tagged


def _on_onnx(folder: Path, reader: TextReader, manifest: Manifest, machine: Machine) -> OnnxRunner:
    if machine.device not in (None, "auto", "cpu"):
        raise BadInput("an ONNX export runs on the CPU: drop --device, or use the state folder")
    return OnnxRunner(str(folder / files.ONNX_FILE), reader, manifest, machine.threads)


def _of_an_older_export(folder: Path) -> Manifest:
    """Before exports had a manifest, they had no version either, so the folder's name stands for one."""
    if (folder / files.ONNX_FILE).exists():
        raise Damaged(f"it lacks {files.FILE}")
    config = msgspec.json.decode((folder / STOCK_CONFIG).read_bytes(), type=_StockConfig)
    if (folder / files.HEAD_FILE).exists():
        raise BadInput(
            f"{folder} is an older export with a head of its own: use the code in its README.md, "
            "or export the model again"
        )
    if not any(name.endswith("ForSequenceClassification") for name in config.architectures):
        raise BadInput(f"{folder} holds no trained classifier: name a state folder, or a fedp2p export")
    limit = msgspec.json.decode((folder / CONFIG_FILE).read_bytes(), type=_TokenizerConfig).model_max_length
    labels = tuple(config.id2label[place] for place in range(len(config.id2label)))
    return Manifest(version=folder.resolve().name, labels=labels, max_tokens=min(limit, MAX_LENGTH))
