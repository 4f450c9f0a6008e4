import asyncio
import logging

import aiohttp
import msgspec
import pytest

from fedp2p.errors import Failure
from fedp2p.status import callers, limits
from fedp2p.status.report import Status
from tests.status.made_up import bare

SECRET = "a private sentence"
ONE_TEXT = {"texts": [SECRET]}


async def call(peer, method, route, **options):
    async with aiohttp.request(method, peer.url + route, **options) as response:
        return response.status, await response.json()


async def post(peer, **options):
    return await call(peer, "POST", "/predict", **options)


async def send_raw(peer, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", peer.port)
    writer.write(request)
    first_line = await reader.readline()
    writer.close()
    return int(first_line.split()[1])


def stall(peer):
    """Make predictions wait. Returns a queue that tells of each one, and the event that frees them."""
    arrived, freed, predict = asyncio.Queue(), asyncio.Event(), peer.predict

    async def stalled(texts):
        arrived.put_nowait(texts)
        await freed.wait()
        return await predict(texts)

    peer.predict = stalled
    return arrived, freed


async def test_status_is_the_report(peer):
    code, body = await call(peer, "GET", "/status")
    assert (code, msgspec.convert(body, Status)) == (200, peer.status)


@pytest.mark.parametrize(("state", "code"), [("preparing", 200), ("done", 200), ("failed", 503)])
async def test_only_a_failed_peer_is_unhealthy(peer, state, code):
    peer.status = bare(state=state, detail="why")
    assert await call(peer, "GET", "/healthz") == (code, {"state": state, "detail": "why"})
    other, told = {"Host": "other.example"}, {"state": "up" if code == 200 else "failed"}
    assert await call(peer, "GET", "/healthz", headers=other) == (code, told)
    assert (await call(peer, "POST", "/healthz", headers=other))[0] == 403


@pytest.mark.parametrize(
    ("route", "kind"),
    [("/", "text/html"), ("/dashboard/main.js", "text/javascript"), ("/metrics", "text/plain")],
)
async def test_answers_carry_their_type_and_a_strict_policy(peer, route, kind):
    async with aiohttp.request("GET", peer.url + route) as response:
        assert (response.status, response.content_type) == (200, kind)
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy


@pytest.mark.parametrize(
    ("route", "code"), [("/model", 404), ("/dashboard/..%2fserver.py", 404), ("/predict", 405)]
)
async def test_nothing_else_is_served(peer, route, code):
    answered, body = await call(peer, "GET", route)
    assert answered == code and "POST /predict" in body["error"]


@pytest.mark.parametrize("headers", [{}, {"Content-Type": "application/x-www-form-urlencoded"}])
async def test_a_script_needs_no_content_type(peer, headers):
    answer = await post(peer, data='{"texts": ["é"]}', headers=headers, skip_auto_headers=["Content-Type"])
    assert answer == (200, [{"label": "é", "score": 0.9, "model": "1-9f2c1a"}])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
async def test_a_byte_order_mark_is_read(peer, encoding):
    answer = await post(peer, data='\ufeff{"texts": ["é"]}'.encode(encoding))
    assert answer == (200, [{"label": "é", "score": 0.9, "model": "1-9f2c1a"}])


async def test_a_null_text_gets_no_label_and_costs_its_batch_nothing(peer):
    code, answers = await post(peer, json={"texts": ["a", None, "b"]})
    assert code == 200 and peer.batches == [["a", "b"]]
    assert [(one["label"], one["score"]) for one in answers] == [("a", 0.9), (None, 0.0), ("b", 0.9)]


async def test_no_texts_need_no_model(peer):
    assert await post(peer, json={"texts": []}) == (200, [])
    assert peer.batches == []


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"words",
        b'["a"]',
        b'{"text": "a"}',
        b'{"texts": "a"}',
        b'{"texts": [1]}',
        b'{"texts": ["\xff"]}',
        b'{"texts": ["\\ud800"]}',
        pytest.param(b'{"other": ' + b"[" * 100_000, id="deep"),
    ],
)
async def test_a_bad_body_is_shown_the_right_shape(peer, body):
    code, answer = await post(peer, data=body)
    assert code == 400 and '{"texts": [' in answer["error"]


async def test_texts_are_limited(peer):
    assert (await post(peer, json={"texts": ["a"] * limits.MAX_TEXTS}))[0] == 200
    code, answer = await post(peer, json={"texts": ["a"] * (limits.MAX_TEXTS + 1)})
    assert code == 413 and "batches" in answer["error"]


async def test_an_oversized_body_is_refused_unread(peer):
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {limits.MAX_BODY_BYTES + 1}\r\n\r\n"
    assert await send_raw(peer, head.encode()) == 413


async def test_a_body_of_no_stated_length_is_limited_too(peer):
    async def chunks():
        yield b" " * (limits.MAX_BODY_BYTES + 1)

    code, answer = await post(peer, data=chunks())
    assert code == 413 and "bytes" in answer["error"]


async def test_a_body_that_never_comes_is_given_up(peer, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY_SECONDS", 0)
    assert (
        await send_raw(peer, b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n") == 408
    )


async def test_a_full_queue_refuses_and_then_recovers(peer, monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUEUED_REQUESTS", 1)
    arrived, freed = stall(peer)
    first = asyncio.create_task(post(peer, json=ONE_TEXT))
    await arrived.get()
    assert (await post(peer, json=ONE_TEXT))[0] == 429
    assert (await call(peer, "GET", "/status"))[0] == 200
    freed.set()
    assert (await first)[0] == (await post(peer, json=ONE_TEXT))[0] == 200


async def test_cleanup_ends_a_waiting_prediction(peer):
    arrived, _ = stall(peer)
    waiting = asyncio.create_task(post(peer, json=ONE_TEXT))
    await arrived.get()
    await peer.stop()
    with pytest.raises(aiohttp.ClientError):
        await waiting


async def test_a_peer_with_no_model_says_so(peer):
    async def no_model(texts):
        raise Failure("there is no model yet")

    peer.predict = no_model
    assert await post(peer, json=ONE_TEXT) == (503, {"error": "there is no model yet"})


async def test_other_machines_predict_only_when_allowed(peer, monkeypatch):
    monkeypatch.setattr(callers, "is_this_machine", lambda caller, called: False)
    code, answer = await post(peer, json=ONE_TEXT)
    assert code == 403 and "--predict-for-others" in answer["error"]
    await peer.stop()
    await peer.start(remote_predict=True)
    assert (await post(peer, json=ONE_TEXT))[0] == 200


async def test_an_unknown_host_name_is_told_how_to_get_in(peer):
    code, answer = await call(peer, "GET", "/status", headers={"Host": "other.example"})
    assert code == 403 and "IP address" in answer["error"]
    assert (await call(peer, "GET", "/status", headers={"Host": "ward-2.local:8470"}))[0] == 200


@pytest.mark.parametrize("headers", [{"Origin": "http://other.example"}, {"Sec-Fetch-Site": "cross-site"}])
async def test_other_sites_never_reach_the_model(peer, headers):
    assert (await post(peer, json=ONE_TEXT, headers=headers))[0] == 403
    assert peer.batches == []


async def test_texts_stay_out_of_the_log_whatever_goes_wrong(peer, caplog):
    async def broken(texts):
        raise ValueError(texts)

    caplog.set_level(logging.DEBUG)
    await post(peer, json=ONE_TEXT)
    assert await send_raw(peer, f"POST /predict HTTP/1.1\r\n{SECRET}\r\n\r\n".encode()) == 400
    assert not caplog.records
    peer.predict = broken
    assert (await post(peer, json=ONE_TEXT))[0] == 500
    assert "ValueError" in caplog.text and SECRET not in caplog.text


async def test_a_request_may_ask_for_top_labels_and_a_minimum_score(peer):
    _, answers = await post(peer, json={"texts": ["a", " ", "b"], "top_k": 1, "min_score": 0.95})
    unsure = {"label": None, "score": 0.9, "model": "1-9f2c1a"}
    assert answers == [
        unsure | {"top": [{"label": "a", "score": 0.9}]},
        unsure | {"score": 0.0, "top": []},
        unsure | {"top": [{"label": "b", "score": 0.9}]},
    ]
    assert peer.batches == [["a", "b"]]
    assert await post(peer, json={"texts": [""]}) == (200, [unsure | {"score": 0.0}])


@pytest.mark.parametrize("fields", [{"top_k": 0}, {"top_k": 1.5}, {"min_score": 90}, {"min_score": "high"}])
async def test_a_bad_option_is_named(peer, fields):
    code, answer = await post(peer, json=ONE_TEXT | fields)
    assert code == 400 and next(iter(fields)) in answer["error"]


async def test_an_answer_too_large_to_hold_is_refused_before_any_work(peer):
    code, answer = await post(peer, json={"texts": ["a"] * limits.MAX_TEXTS, "top_k": 10**30})
    assert code == 413 and "top_k" in answer["error"] and peer.batches == []


async def test_unknown_fields_are_accepted_and_named_in_a_header(peer):
    odd = {"threshold": 0.5, "é\r\nSet-Cookie: a": None} | {f"{n}" * 1000: n for n in range(50)}
    async with aiohttp.request("POST", f"{peer.url}/predict", json=ONE_TEXT | odd) as response:
        ignored = response.headers["Fedp2p-Ignored-Fields"]
        assert response.status == 200 and "Set-Cookie" not in response.headers
    assert ignored.startswith("threshold, %C3%A9%0D%0ASet-Cookie%3A%20a, ") and len(ignored) < 500
    async with aiohttp.request("POST", f"{peer.url}/predict", json=ONE_TEXT) as response:
        assert "Fedp2p-Ignored-Fields" not in response.headers


async def test_a_token_guards_the_model_and_not_the_status(peer):
    await peer.stop()
    await peer.start(token="s3cret")
    for wrong in ({}, *({"Authorization": one} for one in ("Bearer s3cre", "Basic s3cret", "Bearer é", ""))):
        assert (await post(peer, json=ONE_TEXT, headers=wrong))[0] == 401
        assert (await call(peer, "GET", "/labels", headers=wrong))[0] == 401
    assert peer.batches == []
    assert (await post(peer, json=ONE_TEXT, headers={"Authorization": "bearer s3cret"}))[0] == 200
    assert (await call(peer, "GET", "/healthz"))[0] == 200
