import csv
import hashlib
import json
import shutil
import socket

import pytest
from playwright.async_api import expect

from fedp2p.cli.flags.output import check_free
from fedp2p.cli.leaks import PAGE_MARK
from fedp2p.cli.main import run_command
from fedp2p.data.dataset import SAMPLE_TEST, SAMPLE_TRAIN
from fedp2p.errors import BadInput
from fedp2p.privacy.disclosure import Disclosure
from fedp2p.storage.records import Sent
from fedp2p.storage.table import SENT
from tests.status.conftest import page  # noqa: F401 (a fixture)

MARKUP = "<svg onload=alert(1)> "  # which is no page, so the reader leaves it in


@pytest.fixture
def folder(finished_demo, tmp_path):
    return shutil.copytree(finished_demo.state_dir, tmp_path / "state")


def leaks(capsys, folder, *flags):
    run_command(["leaks", f"--state-dir={folder}", *flags])
    return capsys.readouterr().out


def written(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return f"--data={path}"


def sample():
    return [
        (row["text"], row["label"])
        for path in (SAMPLE_TRAIN, SAMPLE_TEST)
        for row in csv.DictReader(path.open())
    ]


async def test_it_attacks_the_sums_that_were_sent_and_writes_a_page_with_no_text(
    folder,
    tmp_path,
    capsys,
    page,  # noqa: F811
    monkeypatch,
):
    audit, html = (folder / "audit.jsonl").read_bytes(), tmp_path / "leaks.html"
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it dialled out"))
        printed = leaks(capsys, folder, "--json", f"--html={html}")
    report, sent = json.loads(printed), SENT.read(folder).disclosure.sums
    assert report["model"]["auc"] is None and "Too few rows" in report["model"]["about"]
    assert report["model"]["attack"] == "The shared model" and "member's own" in str(report["not_tested"])
    gram, labels, steps = report["sums"]["attacks"]
    assert f"{sent['solve'].rows} rows" in gram["about"] and f"{sent['step'].rows} rows" in steps["about"]
    assert report["sums"]["found"] == max(one["found"] for one in (gram, labels, steps))
    assert steps["auc_range"][0] <= steps["auc"] <= steps["auc_range"][1]
    assert set(steps["by_label"]) == {label for _, label in sample()} and len(steps["most_exposed"]) == 10
    assert {(one["must"], one["held"]) for one in report["controls"]} == {
        ("find rows", True),
        ("find nothing", True),
    }
    assert json.loads((folder / "audit.jsonl").read_text().splitlines()[-1])["event"] == "leaks"

    await page.set_viewport_size({"width": 320, "height": 700})
    await page.goto(html.as_uri())
    await expect(page.locator("#summary tr")).to_have_count(5)
    assert await page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert await page.evaluate("document.documentElement.scrollWidth") <= 320
    shown = await page.locator("body").inner_text()
    assert "Not tested" in shown and hashlib.sha256(audit).hexdigest() in shown
    assert not [text for text, _ in sample() if text in printed + shown]
    assert "anonym" not in (printed + shown).lower()


async def test_texts_appear_only_if_asked_for_and_stay_text(folder, tmp_path, capsys, page):  # noqa: F811
    SENT.write(folder, Sent(Disclosure()))
    data = written(tmp_path / "rows.csv", [(MARKUP + text, label) for text, label in sample()])
    printed = leaks(capsys, folder, data, "--show-text", f"--html={tmp_path / 'leaks.html'}")
    assert MARKUP in printed and "did not train on these very rows" in printed and "No sum that" in printed
    await page.goto((tmp_path / "leaks.html").as_uri())
    await expect(page.get_by_text(MARKUP)).to_have_count(10)
    await expect(page.locator("svg")).to_have_count(0)
    check_free("--html", tmp_path / "leaks.html", PAGE_MARK)  # a page may be written again


def test_with_too_few_rows_it_says_so_and_gives_no_figure(folder, tmp_path, capsys):
    report = json.loads(leaks(capsys, folder, "--json", written(tmp_path / "rows.csv", sample()[:30])))
    for finding in (report["model"], report["sums"]):
        assert (finding["auc"], finding["found"]) == (None, None) and "Too few rows" in finding["about"]


def test_bad_input_gets_one_clear_error(folder, tmp_path, capsys):
    with pytest.raises(BadInput, match="there is no folder"):
        leaks(capsys, folder, f"--html={tmp_path / 'none' / 'leaks.html'}")
    written(rows := tmp_path / "rows.csv", sample())
    with pytest.raises(BadInput, match="would be written over"):
        leaks(capsys, folder, f"--html={rows}")
    with pytest.raises(BadInput, match="knows the labels of none"):
        leaks(
            capsys, folder, written(tmp_path / "rows.csv", [(text, label + "s") for text, label in sample()])
        )
