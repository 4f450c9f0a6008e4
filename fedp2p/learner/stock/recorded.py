"""What transformers gives for the default encoders. With it, their check needs no process of its own.

`python -m fedp2p.learner.stock.answers record FOLDER` prints an entry.
"""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.tokenizer import file_hashes

if TYPE_CHECKING:  # a learner reads the records before it imports torch
    from torch import Tensor

SENTENCES = (
    "How do I reset my password?",
    "Café crème in Zürich costs 4.50, doesn't it?",
    "The council will vote on the new budget next week, after a long and bitter debate about the roads.",
)
TOLERANCE = 1e-3  # of a vector's length

# By `content_key`: the first values of each sentence's mean vector.
RECORDS: dict[str, list[list[float]]] = {
    # intfloat/e5-small-v2
    "80e06914d47be52193596292d69966f1": [
        [-0.626831, 0.289671, 0.084995, -0.204242],
        [-0.345556, 0.225276, 0.016172, 0.276435],
        [-0.524891, 0.505658, 0.029611, 0.480184],
    ],
    # sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
    "68a57ba04ffadf3e2e9ad7daa2ffc0fc": [
        [-0.274365, 0.058788, 0.057497, -0.332291],
        [0.257391, -0.043448, -0.007269, 0.072303],
        [-0.05382, -0.014064, -0.15008, 0.164552],
    ],
}


def vectors_agree(ours: "Tensor", theirs: "Tensor") -> bool:
    return bool(((ours - theirs).norm(dim=1) <= TOLERANCE * theirs.norm(dim=1)).all())


def record_of(folder: Path, digest: str) -> list[list[float]] | None:
    return RECORDS.get(content_key(folder, digest))


def content_key(folder: Path, digest: str = "") -> str:
    """A hash of the weights and of every file that says how to read them."""
    content = repr([digest or pretrained.digest(folder), file_hashes(folder)]).encode()
    return hashlib.sha256(content + (folder / "config.json").read_bytes()).hexdigest()[:32]
