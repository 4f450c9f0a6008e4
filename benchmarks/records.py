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


def recorded(benchmark: str) -> dict[str, Any]:
    """The finished cases' results, by key."""
    path = OUT / f"{benchmark}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return {record["key"]: record["result"] for record in map(json.loads, lines)}


def measured(benchmark: str, key: str, measure: Callable[[], Any]) -> Any:
    """Delete `out/BENCHMARK.jsonl` to measure again."""
    OUT.mkdir(exist_ok=True)
    if key in (results := recorded(benchmark)):
        return results[key]
    result = measure()
    with (OUT / f"{benchmark}.jsonl").open("a") as file:
        file.write(json.dumps({"key": key, "result": result}) + "\n")
    return result
