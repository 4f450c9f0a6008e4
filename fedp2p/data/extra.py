"""Augmentation: rows from another labelled set, which are trained on and never scored."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from fedp2p.data.dataset import Dataset
from fedp2p.data.fingerprint import text_hash
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.errors import BadInput


def read_extra(path: Path, reading: Reading, own_texts: Iterable[str]) -> Dataset:
    """Only rows whose label is in the map: two sets may mean opposite things by one label. Copies of
    `own_texts` are left out, as those may be validation or test rows."""
    rows = read_dataset(
        [path], replace(reading, label_map={old: old for old in reading.label_map}, labels=None)
    )
    if absent := set(reading.label_map) - set(rows.labels):
        found = ", ".join(sorted(set(rows.labels))[:8])
        raise BadInput(f"{path} has no row labelled {min(absent)}: its label map can rename {found}")
    if reading.labels and (foreign := set(reading.label_map.values()) - set(reading.labels)):
        raise BadInput(f"the label map of {path} gives {min(foreign)}: use {', '.join(reading.labels[:8])}")
    taken = set(map(text_hash, own_texts))
    kept = [
        (text, reading.label_map[label])
        for text, label in zip(rows.texts, rows.labels, strict=True)
        if label in reading.label_map and text_hash(text) not in taken
    ]
    return Dataset([text for text, _ in kept], [label for _, label in kept])


def with_extra(dataset: Dataset, extra: Dataset) -> Dataset:
    return replace(
        dataset,
        texts=dataset.texts + extra.texts,
        labels=dataset.labels + extra.labels,
        extra_rows=dataset.extra_rows + len(extra.texts),
    )


def deal_extra(extra: Dataset, shards: Sequence[Dataset], seed: int) -> list[Dataset]:
    """Each row goes to the holder of a random row with its label, so a skewed split stays skewed."""
    holders: dict[str, list[int]] = {}
    for number, shard in enumerate(shards):
        for label in shard.labels:
            holders.setdefault(label, []).append(number)
    random, hands = Random(seed), [Dataset([], []) for _ in shards]
    for text, label in zip(extra.texts, extra.labels, strict=True):
        hand = hands[random.choice(holders[label])]
        hand.texts.append(text)
        hand.labels.append(label)
    return hands
