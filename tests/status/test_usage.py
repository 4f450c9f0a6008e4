"""What a port counts, as its callers and a scraper see it."""

import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace
from uuid import UUID

import aiohttp
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fedp2p.answers import Gist, Predictions
from fedp2p.config.plan import FEW_LABELS, MAX_LABELS
from fedp2p.errors import printable
from fedp2p.export.manifest import About
from fedp2p.serving.predictor import Predictor
from fedp2p.serving.server import serving
from fedp2p.status import usage
from fedp2p.status.prometheus import render, render_usage
from fedp2p.status.usage import Repeats, UsageMeter
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.profile import ScoreProfile
from tests.status.made_up import HOSTILE, bare, scored_on_many

PROFILE = ScoreProfile.of([0.55] * 100 + [0.99] * 900, strange=5)
SCORES = {"sure": [0.99, 0.01], "unsure": [0.48, 0.52], "odd": [0.1, 0.05], "both": [0.9, 0.8]}


def model(version="1-a", profile=PROFILE, **about):
    """A text's first word gives its scores."""
    about = About(version=version, labels=("yes", HOSTILE), profile=profile, **about)
    return Predictor(about, lambda texts: np.array([SCORES.get(text.split()[0], [0, 1]) for text in texts]))


def different(word, count):
    return [f"{word} {'z' * number}" for number in range(count)]


def parsed(text):
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]
    found = {(one.name.removeprefix("fedp2p_"), *one.labels.values()): one.value for one in samples}
    assert len(found) == len(samples)  # Prometheus refuses a series that comes twice
    return found


@asynccontextmanager
async def port(predictor, token=None):
    sock = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{sock.getsockname()[1]}"

    async def served():
        return site.predictor

    async def ask(texts, **options):
        async with session.post("/predict", json={"texts": texts, **options}) as response:
            return response.status

    async def scrape():
        async with session.get("/metrics", raise_for_status=True) as response:
            return parsed(await response.text())

    async with (
        serving(sock, served, token=token, host_names=[], tls=None),
        aiohttp.ClientSession(url) as session,
    ):
        site = SimpleNamespace(predictor=predictor, ask=ask, scrape=scrape, session=session)
        yield site


async def test_requests_and_answers_are_counted_beside_the_validation_rows():
    async with port(model()) as site:
        before = await site.scrape()
        assert before["low_scoring_ratio", "validation"] == 0.1 and before["texts_total", "1-a"] == 0
        assert ("low_scoring_ratio", "recent") not in before
        await site.ask(["sure secret", None, "unsure", " ", "odd", "sure too"])
        await site.ask(["unsure again"], min_score=0.9)
        assert await site.ask([""]) == 200
        assert await site.ask("no list") == 400
        found = await site.scrape()
    expected = {
        ("requests_total", "200"): 3,
        ("requests_total", "400"): 1,
        ("request_seconds_count",): 3,
        ("request_seconds_bucket", "+Inf"): 3,
        ("texts_total", "1-a"): 5,
        ("answers_total", "yes", "1-a"): 3,
        ("answers_total", printable(HOSTILE), "1-a"): 1,
        ("unlabelled_texts_total", "1-a"): 1,
        ("low_scoring_texts_total", "1-a"): 3,
        ("strange_texts_total", "1-a"): 1,
        ("low_score",): 0.56,
        ("low_scoring_ratio", "recent"): 0.6,
        ("strange_ratio", "recent"): 0.2,
        ("strange_ratio", "validation"): 0.005,
        ("drifted",): 0,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["request_seconds_sum",] > 0 and "secret" not in str(found)


async def test_each_tag_counts_and_a_text_with_none_is_unlabelled_but_not_strange():
    async with port(model(calibration=Calibration(multi_label=True))) as site:
        await site.ask(["both", "sure", "odd"])
        found = await site.scrape()
    assert [found["answers_total", label, "1-a"] for label in ("yes", printable(HOSTILE))] == [2, 1]
    names = "unlabelled_texts_total", "low_scoring_texts_total", "strange_texts_total"
    assert [found[name, "1-a"] for name in names] == [1, 1, 0]


async def test_drift_is_logged_once_and_stays_with_its_version(caplog):
    async with port(first := model()) as site:
        for _ in range(2):
            await site.ask(different("unsure", 40))
        assert (await site.scrape())["drifted",] == 1 and caplog.text.count("have drifted") == 1
        site.predictor = model("2-b", profile=None)
        found = await site.scrape()
        assert (found["drifted",], found["texts_total", "2-b"], found["requests_total", "200"]) == (0, 0, 2)
        assert not any("1-a" in key or "validation" in key for key in found)
        await site.ask(["sure"])
        site.predictor = first
        assert (await site.scrape())["drifted",] == 1


async def test_a_probe_is_no_drift_even_with_a_time_and_an_id():
    random = np.random.default_rng(0)
    probes = [f"odd PING {UUID(bytes=random.bytes(16))} at 2026-03-04T12:{n}" for n in range(500)]
    async with port(model()) as site:
        await site.ask(probes)
        found = await site.scrape()
    assert (found["drifted",], found["compared_texts", "recent"], found["texts_total", "1-a"]) == (0, 1, 500)


def test_repeats_are_bounded_and_tell_one_caller_nothing_of_another(monkeypatch):
    monkeypatch.setattr(usage, "REMEMBERED_TEXTS", 2)
    repeats = Repeats()
    assert [repeats.is_new("one", text) for text in "abacab"] == [True, True, False, True, False, True]
    assert repeats.is_new("other", "b")


async def test_the_metrics_need_the_token_and_health_needs_nothing():
    async with port(model(), token="s3cret") as site:
        with pytest.raises(aiohttp.ClientResponseError, match="401"):
            await site.scrape()
        async with site.session.get("/healthz", headers={"Host": "other.example"}) as response:
            assert (response.status, await response.json()) == (200, {"state": "serving"})
        site.session.headers["Authorization"] = "Bearer s3cret"
        assert (await site.scrape())["model_info", "1-a"] == 1


def test_the_most_labels_give_few_series_and_lose_no_answer():
    labels = ("a\n", "a\\n", *(f"label {number}" for number in range(MAX_LABELS - 2)))
    meter, scores = UsageMeter(), Predictions("1-a", labels, np.zeros(0))
    meter.note_answers("", labels, [Gist((label,), 0.9, False) for label in labels], scores)
    found = parsed(render_usage(meter.usage()).decode())
    given = [value for (name, *_), value in found.items() if name == "answers_total"]
    assert (sum(given), found["other_answers_total", "1-a"]) == (FEW_LABELS, MAX_LABELS - FEW_LABELS)
    peer = parsed(render(bare(usage=meter.usage(), metrics=scored_on_many(labels[2:]))).decode())
    assert (
        len(peer) < 6 * FEW_LABELS
        and peer.items() >= {k: v for k, v in found.items() if k[0] != "model_info"}.items()
    )
