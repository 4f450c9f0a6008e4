"""Shards of entities. Each span repeats its text, so no reader need guess how the offsets count."""

import json
from typing import TextIO

from fedp2p.data.dataset import Dataset
from fedp2p.data.partition import ShardFormat
from fedp2p.tasks.entities.spans import split_spans


def as_record(text: str, entry: str) -> dict[str, object]:
    spans = [{**span._asdict(), "text": text[span.start : span.end]} for span in split_spans(entry)]
    return {"text": text, "entities": spans}


def _write(stream: TextIO, shard: Dataset) -> None:
    for row, (text, entry) in enumerate(zip(shard.texts, shard.labels, strict=True)):
        record = as_record(text, entry) | ({"group": shard.groups[row]} if shard.groups else {})
        stream.write(json.dumps(record, ensure_ascii=False) + "\n")


JSON_LINES = ShardFormat(".jsonl", _write)
