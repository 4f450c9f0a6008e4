"""The ONNX export and `fedp2p serve`, with the model of five skewed peers on Banking77.

    python -m benchmarks.serve DATA_DIR [CASE...] [--state-dir DIR] [--seconds N]

DATA_DIR holds banking-train.csv, banking-test.csv, tags-train.jsonl and tags-test.jsonl. The cases are:
  agreement  how many test rows each export answers as `fedp2p predict` does
  speed      texts a second, delays and memory of `serve` with 32 clients, beside the stock pipeline
  tags       both exports of a multi-label model beside `fedp2p predict`, on NLU++
  streaming  the memory of `predict --data` on files of 3,000 and 30,000 rows

Only `speed` needs a quiet machine. Its clients share the cores with the server.
"""

import asyncio
import csv
import json
import re
import subprocess
import sys
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

import aiohttp
import numpy as np
import psutil

import fedp2p
from benchmarks.decisions import SKEWED, rows_of
from benchmarks.federations import trained
from benchmarks.gauges import PeakMemory
from benchmarks.records import OUT, case_parser, measured
from benchmarks.tags import FIVE
from fedp2p.data.partition import partition
from fedp2p.data.reading import Reading, read_dataset, read_texts

FEDP2P = [sys.executable, "-m", "fedp2p"]
CLIENTS = 32
PIPELINE_BATCHES = (1, 8, 32)
STREAMED_ROWS = (3_000, 30_000)


def trained_for(data: Path, case: str) -> Path:
    """The same federations as in benchmarks.tags and benchmarks.decisions, so each is trained once."""
    if case == "tags":
        rows = read_dataset([data / "tags-train.jsonl"], Reading(multi_label=True))
        return trained("nlu", partition(rows, FIVE, 0), multi_label=True)[0] / "peer1"
    return trained("scores", partition(rows_of(data, "banking-train"), SKEWED, 0))[0] / "peer1"


def exported(state_dir: Path, kind: str) -> Path:
    """With default flags, so the export has not seen the test rows."""
    folder = OUT / "serve" / f"{fedp2p.load(state_dir).version}-{kind}"
    if not folder.exists():
        words = ["export", str(folder), f"--format={kind}", f"--state-dir={state_dir}"]
        subprocess.run([*FEDP2P, *words], check=True, stdout=sys.stderr)
    return folder


def stock_pipeline(state_dir: Path) -> Any:
    import transformers

    folder = str(exported(state_dir, "transformers"))
    return transformers.pipeline("text-classification", folder, device="cpu", truncation=True)


def agreement(data: Path, state_dir: Path, _seconds: float) -> dict[str, Any]:
    test, folder = rows_of(data, "banking-test"), exported(state_dir, "onnx")
    full = [(one.label, one.score) for one in fedp2p.load(state_dir).predict(test.texts)]
    shortest_first = sorted(set(test.texts), key=len)
    stock = dict(zip(shortest_first, stock_pipeline(state_dir)(shortest_first, batch_size=16), strict=True))
    others = {
        "onnx": [(one.label, one.score) for one in fedp2p.load(folder).predict(test.texts)],
        "pipeline": [(stock[text]["label"], stock[text]["score"]) for text in test.texts],
    }
    result: dict[str, Any] = {
        "reported": json.loads((folder / "fedp2p.json").read_text())["agreement"],
        "onnx_megabytes": (folder / "model.onnx").stat().st_size / 1e6,
        "accuracy": np.mean([label == due for (label, _), due in zip(full, test.labels, strict=True)]),
    }
    for name, answers in others.items():
        pairs = list(zip(answers, full, strict=True))
        differences = np.array([abs(one[1] - other[1]) for one, other in pairs])
        result[name] = {
            "same_labels": np.mean([one[0] == other[0] for one, other in pairs]),
            "accuracy": np.mean([one[0] == due for one, due in zip(answers, test.labels, strict=True)]),
            "mean_difference": differences.mean(),
            "within_a_thousandth": (differences <= 0.001).mean(),
        }
    return result


def tags(data: Path, state_dir: Path, _seconds: float) -> dict[str, Any]:
    texts, model = read_texts(data / "tags-test.jsonl", None), fedp2p.load(state_dir)
    folder, full, chosen = exported(state_dir, "onnx"), model.scores(texts), model.about.calibration.chosen
    by_label = [
        {one["label"]: one["score"] for one in row} for row in stock_pipeline(state_dir)(texts, top_k=None)
    ]
    others = {
        "onnx": fedp2p.load(folder).scores(texts).probabilities,
        "pipeline": np.array([[row[label] for label in model.labels] for row in by_label]),
    }
    return {"reported": json.loads((folder / "fedp2p.json").read_text())["agreement"]} | {
        name: {
            "same_tags": (chosen(scores) == chosen(full.probabilities)).all(axis=1).mean(),
            "largest_difference": float(np.abs(scores - full.probabilities).max()),
        }
        for name, scores in others.items()
    }


def speed(data: Path, state_dir: Path, seconds: float) -> dict[str, Any]:
    texts = rows_of(data, "banking-test").texts
    Random(0).shuffle(texts)
    command = [*FEDP2P, "serve", str(exported(state_dir, "onnx")), "--listen=127.0.0.1:0"]
    memory = PeakMemory()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            url = next(url for line in server.stderr for url in re.findall(r"http://[\d.:]+", line))
            served = {
                "32 clients": asyncio.run(_under_load(url, server.pid, texts, seconds, CLIENTS)),
                "1 client": asyncio.run(_under_load(url, server.pid, texts, seconds / 4, 1)),
            }
            memory.sample([server.pid])
        finally:
            server.terminate()
    classify = stock_pipeline(state_dir)
    stock = {f"batches of {size}": _stock_rate(classify, texts, size, seconds) for size in PIPELINE_BATCHES}
    return {
        "serve": served,
        "serve_megabytes": memory.megabytes[0],
        "pipeline": stock,
        "times_the_quickest_pipeline": served["32 clients"]["texts_a_second"]
        / max(one["texts_a_second"] for one in stock.values()),
    }


async def _under_load(url: str, pid: int, texts: list[str], seconds: float, clients: int) -> dict[str, float]:
    """Each client sends one text, and the next when that is answered."""
    upcoming, delays, began = cycle(texts), [], time.perf_counter()
    cpu_before = _cpu_seconds(pid)

    async def client(session: aiohttp.ClientSession) -> None:
        while (sent := time.perf_counter()) < began + seconds:
            async with session.post("/predict", json={"texts": [next(upcoming)]}) as response:
                (answer,) = await response.json()
            assert answer["label"]
            delays.append(time.perf_counter() - sent)

    async with aiohttp.ClientSession(url, raise_for_status=True) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    median, slow = 1000 * np.percentile(delays, [50, 99])
    return {
        "texts_a_second": len(delays) / (time.perf_counter() - began),
        "cpu_ms_a_text": 1000 * (_cpu_seconds(pid) - cpu_before) / len(delays),
        "median_ms": median,
        "p99_ms": slow,
    }


def _stock_rate(classify: Any, texts: list[str], batch: int, seconds: float) -> dict[str, float]:
    """In this process, with no HTTP to pay for."""
    upcoming = cycle(texts)
    classify(list(islice(upcoming, batch)), batch_size=batch)
    done, began, cpu_before = 0, time.perf_counter(), time.process_time()
    while time.perf_counter() < began + seconds:
        done += len(classify(list(islice(upcoming, 64)), batch_size=batch))
    return {
        "texts_a_second": done / (time.perf_counter() - began),
        "cpu_ms_a_text": 1000 * (time.process_time() - cpu_before) / done,
    }


def _cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return float(times.user + times.system)


def streaming(data: Path, state_dir: Path, _seconds: float) -> dict[str, Any]:
    texts, folder, peaks = rows_of(data, "banking-test").texts, exported(state_dir, "onnx"), {}
    for rows in STREAMED_ROWS:
        path, memory = OUT / "serve" / "texts.csv", PeakMemory()
        with path.open("w", newline="") as file:
            numbered = ((row, "x" * 2000, text) for row, text in enumerate(islice(cycle(texts), rows)))
            csv.writer(file).writerows([("id", "ballast", "text"), *numbered])
        words = ["predict", f"--data={path}", "--text-column=text", "--keep=id", f"--state-dir={folder}"]
        with subprocess.Popen([*FEDP2P, *words], stdout=subprocess.DEVNULL) as command:
            while command.poll() is None:
                memory.sample([command.pid])
                time.sleep(0.2)
        assert command.returncode == 0
        peaks[f"{rows} rows, {path.stat().st_size / 1e6:.0f} MB"] = memory.megabytes[0]
        path.unlink()
    return {"megabytes": peaks}


CASES = {"agreement": agreement, "speed": speed, "tags": tags, "streaming": streaming}


def main() -> None:
    parser = case_parser(__doc__, CASES)
    parser.add_argument("--state-dir", type=Path, help="a trained model; by default, one is trained")
    parser.add_argument("--seconds", type=float, default=20, help="of each timed load")
    arguments = parser.parse_args()
    for name in arguments.cases:
        state_dir = arguments.state_dir or trained_for(arguments.data, name)
        measure = partial(CASES[name], arguments.data, state_dir, arguments.seconds)
        result = measured("serve", f"{name} {arguments.seconds:g} {state_dir}", measure)
        print(f"{name}: {json.dumps(result, indent=2)}", flush=True)


if __name__ == "__main__":
    main()
