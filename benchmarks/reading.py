"""Does reading grow linearly? CPU time and peak memory of `fedp2p inspect` at two sizes.

Run from the repository root: .venv/bin/python benchmarks/reading.py [csv csv.gz jsonl tags parquet xlsx]
"""

import argparse
import csv
import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

SIZES = (100_000, 1_000_000)
HEADER = ("text", "label")


def make_rows(count: int) -> Iterator[tuple[str, str]]:
    random = Random(0)
    words = ["".join(random.choices("etaoinshrdlu", k=random.randint(2, 8))) for _ in range(5000)]
    for number in range(count):
        yield " ".join(random.choices(words, k=14)) + ", thanks", ("red", "green", "blue")[number % 3]


def write_csv(path: Path, count: int) -> None:
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([HEADER, *make_rows(count)])


def write_gzip(path: Path, count: int) -> None:
    with gzip.open(path, "wt", 1, newline="") as stream:
        csv.writer(stream).writerows([HEADER, *make_rows(count)])


def write_tags(path: Path, count: int) -> None:
    with path.open("w", newline="") as stream:
        rows = ((text, f"{label}|{text[0]}") for text, label in make_rows(count))
        csv.writer(stream).writerows([HEADER, *rows])


def write_jsonl(path: Path, count: int) -> None:
    with path.open("w") as stream:
        stream.writelines(
            json.dumps({"text": text, "label": label}) + "\n" for text, label in make_rows(count)
        )


def write_parquet(path: Path, count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table(list(map(list, zip(*make_rows(count), strict=True))), names=HEADER), path)


def write_xlsx(path: Path, count: int) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [HEADER, *make_rows(count)]:
        sheet.append(row)
    book.save(path)


WRITERS = {
    "csv": write_csv,
    "csv.gz": write_gzip,
    "tags": write_tags,
    "jsonl": write_jsonl,
    "parquet": write_parquet,
    "xlsx": write_xlsx,
}


def measure(kind: str, count: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"rows.{kind}"
        # Written by another process, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(WRITERS[kind], path, count).result()
        command = [sys.executable, "-m", "fedp2p", "inspect", "--json", str(path)]
        command += ["--multi-label"] * (kind == "tags")
        with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
            output = reader.stdout.read()
            _, status, usage = os.wait4(reader.pid, 0)
    if status or json.loads(output)["rows"] != count:
        sys.exit(f"{kind}: {count:,} rows were not read back")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "formats",
        nargs="*",
        default=["csv", "csv.gz", "tags", "jsonl", "parquet"],
        help="xlsx is slow to write",
    )
    for kind in parser.parse_args().formats:
        if kind not in WRITERS:
            parser.error(f"choose formats from {', '.join(WRITERS)}")
        (small_s, small_mb), (large_s, large_mb) = (measure(kind, count) for count in SIZES)
        print(
            f"{kind:8} {SIZES[0]:,} rows: {small_s:.2f} s, {small_mb:.0f} MB;  "
            f"{SIZES[1]:,} rows: {large_s:.2f} s, {large_mb:.0f} MB;  "
            f"time x{large_s / small_s:.1f}, memory x{large_mb / small_mb:.1f}"
        )


if __name__ == "__main__":
    main()
