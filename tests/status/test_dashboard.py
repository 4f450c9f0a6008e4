"""The page in a real browser, against made-up statuses."""

from msgspec.structs import replace
from playwright.async_api import expect

from fedp2p.config.plan import FEW_LABELS, MAX_LABELS
from fedp2p.errors import Failure
from fedp2p.privacy.statement import Privacy
from fedp2p.status.report import Comparison, GossipStatus
from tests.status.made_up import HOSTILE, LABELS, bare, hostile, scored, scored_on_many, training

PHONE = {"width": 360, "height": 740}


async def show(page, peer, status):
    peer.status = status
    await page.goto(peer.url)
    await expect(page.locator("body")).to_have_attribute("data-connection", "live")


async def classify(page, text):
    await page.fill("#sentence", text)
    await page.click("#classify")


async def fits_the_screen(page):
    return await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def test_the_page_follows_a_run_and_notices_silence(page, peer):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    curve = page.locator("[data-score=accuracy]")
    await show(page, peer, training(5))
    await expect(curve).to_have_attribute("data-points", "6")
    await expect(page.locator("#access")).to_have_text("Open federation")
    for safeguard in peer.status.privacy.safeguards:
        await expect(page.locator(f"[data-safeguard={safeguard.name}]")).to_contain_text(
            safeguard.text.replace("`", "")
        )
    await expect(page.locator("[data-member=ward-1] [data-role=aggregator]")).to_be_visible()
    await classify(page, "delivery")
    await expect(page.locator("#predicted-label")).to_have_text("delivery")

    await peer.stop()
    await expect(page.locator("#offline")).to_contain_text("not answering")

    peer.status = training(9, members=peer.status.members[:2])
    await peer.start()
    await expect(curve).to_have_attribute("data-points", "10")
    await expect(page.locator("#accuracy")).to_have_text(f"{peer.status.metrics.accuracy:.1%}")
    await expect(page.locator("[data-member]")).to_have_count(2)
    await expect(page.locator("#offline")).to_be_hidden()
    assert all(url.startswith(peer.url) for url in requested)


async def test_hostile_names_stay_text_and_fit_a_phone(page, peer):
    markup = HOSTILE.partition("[")[0]
    await page.set_viewport_size(PHONE)
    await show(page, peer, hostile())
    await classify(page, markup)
    for part in ("name", "detail", "warnings", "members", "refused", "comparison", "mistakes", "prediction"):
        await expect(page.locator(f"#{part}")).to_contain_text(markup)
    assert await page.locator("[onerror]").count() == 0
    assert await page.evaluate("window.hacked") is None
    assert "\u202e" not in await page.inner_text("body")
    assert await fits_the_screen(page)


async def test_missing_and_extreme_figures_leave_the_page_whole(page, peer):
    async def no_model(texts):
        raise Failure("there is no model yet")

    peer.predict = no_model
    await page.set_viewport_size(PHONE)
    await show(page, peer, bare())
    await classify(page, "too early")
    await expect(page.locator("#prediction")).to_contain_text("there is no model yet")

    perfect = scored(1.0, ("only",))
    many = scored(0.7, tuple(f"topic {k}" for k in range(FEW_LABELS)), rows=90_000)
    for status in (
        bare(),
        bare(
            state="failed", mode="gossip", gossip=GossipStatus(partners=("gone",), distance=None, exchanges=0)
        ),
        bare(state="done", test=perfect, privacy=Privacy(closed=True, masked=True, epsilon_limit=3)),
        bare(metrics=perfect, history=(perfect,), progress=0.0),
        training(metrics=many, test=perfect),
    ):
        await show(page, peer, status)
        drawn = await page.inner_html("body")
        assert not [word for word in ("null", "undefined", "NaN", "Infinity") if word in drawn]
        assert await fits_the_screen(page)

    await expect(page.locator("[data-label]")).to_have_count(FEW_LABELS)
    await expect(page.locator("#confusion canvas")).to_be_visible()
    await page.select_option("#label-rows", "test")
    await expect(page.locator("[data-label]")).to_have_count(1)

    most = scored_on_many(tuple(f"topic {k:04}" for k in range(MAX_LABELS)))
    await show(page, peer, training(metrics=most))
    await expect(page.locator("#classes-note")).to_contain_text("200 of 2,000 labels")
    await expect(page.locator("[data-label]").nth(1)).to_have_attribute("data-label", "topic 0002")
    await expect(page.locator("#mistakes li")).to_have_count(len(most.commonest_confusions))
    await expect(page.locator("#mistakes")).to_contain_text("“topic 0000” taken for “topic 0001”: 1 row")
    await expect(page.locator("#matrix")).to_be_hidden()
    assert await fits_the_screen(page)
    await page.fill("#label-search", "Topic 1999")
    await expect(page.locator("[data-label]")).to_have_count(1)


async def test_the_verdict_claims_no_more_than_the_rows_show(page, peer):
    lopsided = replace(scored(0.9), macro_f1=0.4)
    for verdict, alone, shared, scored_on, labels_alone in (
        ("better", scored(0.7), scored(0.85), "test", LABELS[:2]),
        ("worse", scored(0.85), scored(0.7), "validation", LABELS),
        ("mixed", lopsided, scored(0.8), "test", LABELS),
        ("close", scored(0.7, rows=30), scored(0.85, rows=30), "validation", LABELS),
        ("broader", scored(1.0), scored(0.8), "validation", LABELS[:1]),
    ):
        comparison = Comparison(scored_on=scored_on, alone=alone, shared=shared, labels_alone=labels_alone)
        await show(page, peer, training(comparison=comparison))
        assert await page.get_attribute("#comparison", "data-verdict") == verdict
    await expect(page.locator("#comparison")).to_contain_text("flatter the lone model")
