"""The report of made-up results, in a real browser."""

import base64
import re
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from fedp2p.data.reading import Reading, dataset_from_rows
from fedp2p.errors import BadInput
from fedp2p.experiment.cell import _always, _score
from fedp2p.experiment.definition import read_definition
from fedp2p.experiment.grid import expand
from fedp2p.experiment.inputs import Files, gather
from fedp2p.experiment.job import CellScore, Result
from fedp2p.experiment.report.writing import write_report
from tests.harness.federation import TINY_MODEL
from tests.status.conftest import page  # noqa: F401 (a fixture)
from tests.status.made_up import scored

LABELS = tuple(f"card_payment_{k:02}_<b>_not_recognised_abroad" for k in range(20))


def prepared(folder, settings):
    rows = "".join(f"some words {n},{LABELS[n % 20]}\n" for n in range(100))
    (folder / "rows.csv").write_text(f"text,label\n{rows}other words,typo\n")
    (folder / "probe.csv").write_text("text,label\nA sentence to try,typo\n")
    (folder / "study.toml").write_text(f"label-map.typo = '{LABELS[0]}'\n{settings}")
    definition = read_definition(folder / "study.toml")
    grids = expand(definition, folder)
    cells = [cell for grid in grids for _, cell in grid.cells]
    files = Files(folder / "rows.csv", None, folder / "probe.csv", None)
    return definition, gather(definition, files, folder, cells), grids, cells


def made_up(cell):
    """Two peers score best, and three fall back to the solved head."""
    curve = tuple(scored(0.8, LABELS, round_number=number) for number in (1, 9))
    score = CellScore(0.8, 1 - cell.split.peers / 10, LABELS, curve[0].confusion)
    if cell.kind != "federation":
        return Result(test=score)
    return Result(test=score, curve=curve, validation=curve[cell.split.peers == 2], probe_answers=[LABELS[0]])


async def test_the_report_fits_a_phone_and_marks_what_a_reader_must_know(page, tmp_path):  # noqa: F811
    definition, inputs, grids, cells = prepared(
        tmp_path, f"data = 'sample'\n[grid]\nmodel = '{TINY_MODEL}'\npeers = [2, 3]"
    )
    write_report(tmp_path, definition, inputs, grids, {cell: made_up(cell) for cell in cells})
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto((tmp_path / "report.html").as_uri())

    await expect(page.locator(".best .setting")).to_have_text("2")
    await expect(page.locator("tr:has(.fallback) .setting")).to_have_text("3")
    probe = page.locator(".probe td")
    await expect(probe).to_have_text(["A sentence to try", LABELS[0], LABELS[0]] * 2)
    await expect(probe.last).to_be_visible()
    await expect(page.locator("details", has_text="each peer alone").first).to_contain_text("over the peers")

    await page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    chart = page.locator("img").first
    svg = base64.b64decode((await chart.get_attribute("src")).partition(",")[2]).decode()
    scale = (await chart.bounding_box())["width"] / float(re.search(r'viewBox="0 0 (\S+)', svg)[1])
    assert scale * min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", svg))) >= 11


def test_all_grids_must_agree_on_several_labels(tmp_path):
    grid = f"[[grid]]\nmodel = '{TINY_MODEL}'\n"
    assert prepared(tmp_path, f"{grid}multi-label = true")[1].test.multi_label
    with pytest.raises(BadInput, match="same multi-label"):
        prepared(tmp_path, f"{grid}{grid}multi-label = true")


def test_peers_alone_are_scored_on_tags_that_they_lack():
    rows = dataset_from_rows([("one", ["a", "b"]), ("two", ["a"])], Reading(multi_label=True))
    score = _score(SimpleNamespace(rows=rows, test=rows), [_always(("a",), rows), _always((), rows)])
    assert (score.micro_f1, score.macro_f1) == pytest.approx((0.8 / 2, 0.5 / 2))
