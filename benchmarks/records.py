"""Keeps each finished measurement, so that an interrupted benchmark resumes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

OUT = Path(__file__).parent / "out"


def measured(benchmark: str, key: str, measure: Callable[[], Any]) -> Any:
    """Delete `out/BENCHMARK.jsonl` to measure again."""
    path = OUT / f"{benchmark}.jsonl"
    OUT.mkdir(exist_ok=True)
    for line in path.read_text().splitlines() if path.exists() else []:
        if (record := json.loads(line))["key"] == key:
            return record["result"]
    result = measure()
    with path.open("a") as file:
        file.write(json.dumps({"key": key, "result": result}) + "\n")
    return result
