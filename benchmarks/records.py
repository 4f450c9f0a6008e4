"""A benchmark's cases. Each finished one is kept, so that an interrupted benchmark resumes."""

import argparse
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

OUT = Path(__file__).parent / "out"


def case_parser(description: str, cases: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=list(cases))
    return parser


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
