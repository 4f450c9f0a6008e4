"""The dashboard of a real federation, in a real browser."""

import re

from playwright.async_api import expect

from fedp2p.data.dataset import SAMPLE_TRAIN
from tests.harness.federation import PATIENCE_S, kill, shards_of
from tests.status.conftest import page  # noqa: F401 (a fixture)


async def test_the_curve_grows_a_killed_peer_leaves_and_a_sentence_is_classified(page, federation, tmp_path):  # noqa: F811
    first, second = shards_of(SAMPLE_TRAIN, 2, tmp_path)
    curve, leaver = page.locator("[data-score=accuracy]"), page.locator("[data-member=leaver]")
    await page.goto(federation.start("stayer", f"--data={first}", "--epochs=3").url)
    await expect(page.locator("[data-member=stayer]")).to_be_visible()
    await expect(curve).to_have_count(0)

    federation.start("leaver", f"--data={second}", "--epochs=3")
    await expect(leaver).to_be_visible()
    await expect(curve).to_have_attribute("data-points", re.compile(r"^[3-9]$"), timeout=1000 * PATIENCE_S)

    kill(federation.peers["leaver"])
    await expect(leaver).to_have_count(0)

    await page.fill("#sentence", "You charged my card twice this month.")
    await page.click("#classify")
    await expect(page.locator("#predicted-label")).to_have_text("billing")
