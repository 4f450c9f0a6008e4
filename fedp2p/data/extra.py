"""Augmentation: rows from another labelled set, which are trained on and never scored."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from random import Random

from fedp2p.data.dataset import Dataset, join_tags, split_tags
from fedp2p.data.fingerprint import text_hash
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.errors import BadInput, ColumnDoubt


def read_extra(path: Path, reading: Reading, own_texts: Iterable[str], *, private: bool = False) -> Dataset:
    """Only rows whose label is in the map: two sets may mean opposite things by one label. Copies of
    `own_texts` are left out, as those may be validation or test rows.

    If `private`, no row may decide whether another is used. So `own_texts` are not looked at, and every
    text that would be a validation row by its own hash is left out."""
    unmapped = {old: old for old in reading.label_map}
    try:
        rows = read_dataset([path], replace(reading, label_map=unmapped, labels=None, group_column=None))
    except ColumnDoubt as doubt:
        doubt.args = (re.sub(r"--(?=(?:text|label)-column)", "--extra-", str(doubt)),)
        doubt.flags = {f"--extra-{flag[2:]}": column for flag, column in doubt.flags.items()}
        raise
    if absent := set(reading.label_map) - set(rows.label_counts()):
        found = ", ".join(list(rows.label_counts())[:8])
        raise BadInput(f"{path} has no row labelled {min(absent)}: its label map can rename {found}")
    if reading.labels and (foreign := set(reading.label_map.values()) - set(reading.labels)):
        raise BadInput(f"the label map of {path} gives {min(foreign)}: use {', '.join(reading.labels[:8])}")
    if private:
        own_texts = [rows.texts[row] for row in split_for_validation(rows, private=True)[1]]
    left_out = set(map(text_hash, own_texts))
    renamed = {
        entry: join_tags(reading.label_map[tag] for tag in split_tags(entry) if tag in reading.label_map)
        for entry in set(rows.labels)
    }
    kept = [
        (text, renamed[entry])
        for text, entry in zip(rows.texts, rows.labels, strict=True)
        if renamed[entry] and text_hash(text) not in left_out
    ]
    return Dataset([text for text, _ in kept], [label for _, label in kept], multi_label=rows.multi_label)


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
        for label in chain.from_iterable(shard.tags()):
            holders.setdefault(label, []).append(number)
    random, hands = Random(seed), [extra.select([]) for _ in shards]
    for text, label in zip(extra.texts, extra.labels, strict=True):
        hand = hands[random.choice(holders[split_tags(label)[0]])]
        hand.texts.append(text)
        hand.labels.append(label)
    return hands
