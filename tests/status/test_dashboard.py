"""The page in a real browser, against made-up statuses."""

import numpy as np
import pytest
from msgspec.structs import replace
from playwright.async_api import expect

from fedp2p.answers import Predictions
from fedp2p.config.plan import FEW_LABELS, MAX_LABELS
from fedp2p.errors import Failure
from fedp2p.privacy.statement import Privacy
from fedp2p.status.report import (
    AdmittedMember,
    GossipStatus,
    LabelStatus,
    MembershipStatus,
    PendingPeer,
    RefusedPeer,
)
from fedp2p.tasks.classifier.scores.metrics import metrics_from
from fedp2p.tasks.classifier.scores.routing import Route
from fedp2p.tasks.entities.tagged import Entity
from tests.status.made_up import (
    HOSTILE,
    LABELS,
    bare,
    gain,
    hostile,
    noisy,
    of_a_task_file,
    own_answers,
    scored,
    scored_on_many,
    training,
    used,
    version,
)

PHONE = {"width": 320, "height": 740}
# The parts of a card that reach beyond it, or beyond the box in which they scroll. A matrix may be wide.
CUT_OFF = """[...document.querySelectorAll(".card :is(th, td, code, p, select, button):not(.matrix *)")]
  .filter((one) => {
    const box = one.closest(".scroll, .card");
    return one.getBoundingClientRect().right > box.getBoundingClientRect().left + box.clientWidth + 1;
  })
  .map((one) => one.textContent)"""
# A name's characters from left to right: first in a paragraph of its own, then wherever the page has it.
ORDERS_OF = """(name) => {
  const alone = Object.assign(document.createElement("p"), { dir: "auto", textContent: name });
  document.body.prepend(alone);
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const places = [];
  while (walker.nextNode()) {
    const node = walker.currentNode;
    if (!node.parentElement.closest("select, title") && node.parentElement.checkVisibility())
      places.push(...node.data.split("").map((char, at) => ({ node, at, char })));
  }
  const middle = ({ node, at }) => {
    const range = new Range();
    range.setStart(node, at);
    range.setEnd(node, at + 1);
    const { left, right } = range.getBoundingClientRect();
    return (left + right) / 2;
  };
  const text = places.map(({ char }) => char).join("");
  const orders = [];
  for (let at = text.indexOf(name); at >= 0; at = text.indexOf(name, at + 1)) {
    const own = places.slice(at, at + name.length);
    orders.push(own.sort((one, other) => middle(one) - middle(other)).map(({ char }) => char).join(""));
  }
  alone.remove();
  return orders;
}"""


async def show(page, peer, status):
    peer.status = status
    await page.goto(peer.url)
    await expect(page.locator("body")).to_have_attribute("data-connection", "live")


async def classify(page, text):
    await page.fill("#sentence", text)
    await page.click("#classify")


async def fits_the_screen(page):
    return await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def test_entities_are_marked_in_a_typed_sentence(page, peer):
    async def find(texts):
        found = (Entity(5, 9, HOSTILE, 0.9), Entity(13, 23, "date", 0.6))
        return Predictions("1-a", ("date",), np.ones((1, 1)), entities=(found if "Oslo" in texts[0] else (),))

    peer.predict = find
    await show(page, peer, training(metrics=replace(scored(0.8), micro_f1=0.8, of_spans=True)))
    await expect(page.locator("[data-score=micro_f1]")).to_contain_text("exactly right")
    await expect(page.locator("#curves")).not_to_contain_text("Guessing")
    await expect(page.locator("#comparison-title")).to_be_hidden()
    await classify(page, "😀 to Oslo on <b>May</b>!")
    await expect(page.locator("#marked mark > bdi")).to_have_text(["Oslo", "<b>May</b>"])
    await expect(page.locator("#marked")).to_contain_text("date 60%!")
    assert await page.locator("#marked :is(b, img, script)").count() == 0
    await classify(page, "nothing here")
    await expect(page.locator("#prediction")).to_contain_text("No entity was found.")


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
    await expect(page.locator("[data-member]")).to_contain_text(["Round 5, 10%", "Round 4, 20%"])
    await expect(page.locator("[data-member]")).to_have_count(2)
    await expect(page.locator("#offline")).to_be_hidden()
    assert all(url.startswith(peer.url) for url in requested)


async def test_a_task_file_shows_its_own_scores_and_nothing_about_labels(page, peer):
    await page.set_viewport_size(PHONE)
    await show(page, peer, of_a_task_file())
    await expect(page.locator("[data-score] .big")).to_have_text(["2.5", "\u2013", "-0.25"])
    await expect(page.locator("[data-score=rmse]")).to_have_attribute("data-points", "2")
    await expect(page.locator("[data-score] svg")).to_have_count(2)
    await expect(page.locator("#test")).to_contain_text("1,200 rows: rmse 2.5")
    await expect(page.locator("#versions thead th")).to_have_text(["Version", "rmse", "recall"])
    await expect(page.locator("#comparison-title")).to_be_hidden()
    words = (await page.locator("main").inner_text()).lower()
    assert "label" not in words and "sentence" not in words and await fits_the_screen(page)
    await show(page, peer, training())
    await expect(page.locator("#comparison-title")).to_be_visible()


async def test_noisy_scores_have_their_margins_or_are_withheld(page, peer):
    await page.set_viewport_size(PHONE)
    scores = noisy()
    status = training(metrics=scores, history=(scores.brief(),), versions=(version("1-9f2c9f", scores),))
    await show(page, peer, status)
    await expect(page.locator("#accuracy")).to_have_text("84.0% ± 0.8")
    await expect(page.locator("#macro-f1, #loss")).to_have_text(["withheld"] * 2)
    await expect(page.locator("[data-score=macro_f1] svg")).to_have_count(0)
    await expect(page.locator("#scores-source")).to_contain_text("1,200 ± 11 validation rows")
    await expect(page.locator("[data-version] td")).to_have_text(["84.0% ± 0.8", "withheld"])
    await expect(page.locator("#classes [data-label]")).to_contain_text(["± 5"])
    await expect(page.locator("#classes [data-label]")).to_have_count(1)
    await expect(page.locator("#classes-note")).to_contain_text("swamps the scores of 3 labels")
    assert await fits_the_screen(page)


async def test_hostile_names_stay_text_and_fit_a_phone(page, peer):
    markup = HOSTILE.partition("[")[0]
    await page.set_viewport_size(PHONE)
    await show(page, peer, hostile())
    await classify(page, markup)
    for part in ("name", "detail", "warnings", "members", "refused", "comparison", "mistakes", "prediction"):
        await expect(page.locator(f"#{part}")).to_contain_text(markup)
    for part in (
        "answers",
        "usage",
        "correspondence",
        "pending",
        "versions",
        "erasure",
        "twins",
        "holders",
        "classes",
        "confusion",
    ):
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
    del peer.predict
    peer.status = training()
    await expect(page.locator("#predicted-label")).to_have_text("too early")
    await page.fill("#sentence", "another")
    await expect(page.locator("#prediction")).to_be_empty()

    perfect = scored(1.0, ("only",))
    many = scored(0.7, tuple(f"topic {k}" for k in range(FEW_LABELS)), rows=90_000)
    for status in (
        bare(),
        bare(state="failed", mode="gossip", gossip=GossipStatus(partners=("gone",), exchanges=0)),
        bare(state="done", test=perfect, privacy=Privacy(closed=True, masked=True, epsilon_limit=3)),
        bare(
            metrics=perfect, history=(perfect,), progress=0.0, versions=(version("1-a", None, finished=""),)
        ),
        training(metrics=many, test=perfect),
    ):
        await show(page, peer, status)
        drawn = await page.inner_html("body")
        assert not [word for word in ("null", "undefined", "NaN", "Infinity", "Invalid") if word in drawn]
        assert await fits_the_screen(page)

    await expect(page.locator("[data-label]")).to_have_count(FEW_LABELS)
    await expect(page.locator("#confusion table")).to_be_visible()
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
    for verdict, gained in {
        "better": gain(0.7, 0.85),
        "worse": gain(0.85, 0.7),
        "mixed": gain(0.85, 0.7, LABELS[:1]),
        "close": gain(0.7, 0.85, margin=0.2),
        "broader": gain(0.86, 0.85, LABELS[:1]),
    }.items():
        await show(page, peer, training(comparison=replace(peer.status.comparison, gain=gained)))
        assert await page.get_attribute("#comparison", "data-verdict") == verdict
    await expect(page.locator("#comparison")).to_contain_text(gained.summary)
    await expect(page.locator("#comparison")).to_contain_text("never answer “billing”")


async def test_a_peer_with_its_own_labels_is_shown_their_scores_and_counterparts(page, peer):
    answers = own_answers(("kitchen", "gym", "food"))
    answers = replace(answers, metrics=replace(answers.metrics, routing=(Route(0.95, 0.61, 0.5, 0.97),)))
    comparison = replace(training().comparison, scored_on="cross-validation", gain=gain(0.9, 0.7))
    await page.set_viewport_size(PHONE)
    await show(page, peer, training(state="done", answers=answers, comparison=comparison))
    await expect(page.locator("#answers")).to_contain_text("In 3 labels of its own.")
    await expect(page.locator("#answers")).to_contain_text("accuracy 70.0%")
    await expect(page.locator("[data-own=kitchen] td")).to_have_text("food for 90%, at “kitchen”")
    await expect(page.locator("#scores-source")).to_contain_text("not those of what this peer serves")
    await expect(page.locator("#routing")).to_contain_text("0.61")
    await expect(page.locator("#comparison")).to_contain_text("by cross-validation")
    await expect(page.locator("[data-label]")).to_have_count(3)
    await page.select_option("#label-rows", "metrics")
    await expect(page.locator("[data-label]")).to_have_count(len(LABELS))
    assert await page.evaluate(CUT_OFF) == []


async def test_77_labels_can_be_read_on_a_phone_and_by_keyboard(page, peer):
    labels = tuple(f"card_payment_{k:02}_not_recognised_abroad" for k in range(77))
    confusion = 10.0 * np.eye(77)
    confusion[40, [3, 76]] = 30, 5
    confusion[76, 76] = 0  # no row has it, and it is answered
    await page.set_viewport_size(PHONE)
    await show(page, peer, training(metrics=metrics_from(np.append(confusion, 1), labels, 40)))

    rows = page.locator("[data-label]")
    await expect(rows.first.locator("th")).to_have_text(labels[40])
    shown = [float(cell.strip("%")) for cell in await rows.locator("td:last-child").all_inner_texts()]
    assert np.mean(shown) == pytest.approx(100 * peer.status.metrics.macro_f1, abs=0.05)
    await expect(page.locator("#classes-note")).to_contain_text("77 labels, with 0% for 1 that no row has")
    matrix = page.locator("#confusion tbody tr")
    await expect(matrix.locator("th bdi")).to_have_text([labels[40], labels[3], labels[76]])
    await expect(matrix.first.locator("td")).to_have_text(["10", "30", "5", "0"])
    for part in ("classes", "confusion"):
        assert await page.locator(f"#{part}").evaluate("node => node.scrollWidth <= node.clientWidth")
    assert await fits_the_screen(page)

    await page.focus("#label-search")
    await page.keyboard.type("payment 1")
    await expect(rows).to_have_count(10)
    for key in ("Tab", "End", "Tab", "Tab", "ArrowDown"):
        await page.keyboard.press(key)
    await expect(page.locator("#label-order")).to_have_value("name")
    await expect(matrix.locator("th bdi")).to_have_text([labels[0]])


async def test_the_headline_is_the_marked_point_of_the_version_that_it_names(page, peer):
    run = training(9, state="done", scored_version="2-b", served_version="2-b")
    early = replace(run.history[3], routing=(Route(0.95, 0.61, 0.82, 0.96),))
    versions = (version("1-a", scored(0.5)), version("2-b", early, served=True))
    await show(page, peer, replace(run, metrics=early, versions=versions))
    await expect(page.locator("[data-score=accuracy] .dot")).to_have_attribute("data-round", "3")
    await expect(page.locator("#scores-source")).to_contain_text("later rounds did no better")
    await expect(page.locator("#routing td")).to_have_text(["0.61", "82%", "out of reach on these rows"])
    await expect(page.locator("[data-version]").first).to_contain_text(f"{early.macro_f1:.1%}")

    versions = tuple(replace(one, served=not one.served) for one in versions)
    older = replace(run, metrics=scored(0.5), history=(), scored_version="1-a", served_version="1-a")
    await show(page, peer, replace(older, versions=versions, pinned=True))
    await expect(page.locator('[data-version="1-a"] .tag')).to_have_text("served, pinned")
    await expect(page.locator("#scores-source")).to_contain_text("Version 1-a")
    await expect(page.locator("[data-score=accuracy]")).to_have_attribute("data-points", "0")

    await show(page, peer, training(run=2, progress=0.15, metrics=replace(early, micro_f1=0.875), history=()))
    await expect(page.locator("#time-left")).to_contain_text("15% of this run")
    await expect(page.locator("#micro-f1")).to_have_text("87.5%")
    await expect(page.locator("#routing-card")).to_be_hidden()


async def test_the_page_says_when_the_texts_have_drifted(page, peer):
    await show(page, peer, training(usage=used(LABELS, 0.3)))
    await expect(page.locator("#drift .verdict")).to_contain_text("Yes.")
    await expect(page.locator("#drift td")).to_have_text(["100.0%", "0.0%", "10.0%", "0.0%"])
    peer.status = training(usage=used(LABELS, 0.99))
    await expect(page.locator("#drift .verdict")).to_contain_text("no clear sign")


async def test_routing_is_measured_on_the_test_file_and_a_strange_text_is_called_so(page, peer):
    validation = replace(scored(0.9), routing=(Route(0.95, 0.61, 0.82, 0.96),))
    test = replace(scored(0.8, rows=300), routing=(Route(0.95, 0.77, 0.4, 0.96),))
    await show(page, peer, training(state="done", metrics=validation, test=test))
    await expect(page.locator("#routing td")).to_contain_text(["0.77", "40%"])
    await expect(page.locator("#routing")).to_contain_text(f"{test.rows} test rows")

    await classify(page, "billing")
    await expect(page.locator("b#predicted-label")).to_have_text("billing")
    assert "unlike" not in await page.inner_text("#prediction")
    peer.score = 0.2
    await classify(page, "qwzx")
    await expect(page.locator("#prediction")).to_contain_text("unlike the training rows")
    await expect(page.locator("span#predicted-label")).to_have_text("qwzx")


async def test_no_column_or_command_is_cut_off_at_320_px_and_no_backtick_shows(page, peer):
    advice = "run `fedp2p check --state-dir /var/lib/fedp2p/a-folder-with-a-long-name` to see why"
    labels = ("card_payment_not_recognised_abroad", "Zahlungsverkehrsangelegenheiten")
    perfect = scored(1.0, labels, rows=1_500_000)
    routed = replace(perfect, routing=(Route(0.95, 0.615, 1.0, 1.0),))
    absent = AdmittedMember(
        name="a", fingerprint="77", admin=False, removed=False, path="none", problem=advice
    )
    status = training(
        detail=advice,
        warnings=(advice,),
        refused=(RefusedPeer("far:1", advice),),
        pending=(PendingPeer("ward-5", "192.0.2.5:7470", "5e5e-0a0a"),),
        accept_command="fedp2p accept --state-dir /var/lib/fedp2p/a-folder-with-a-long-name",
        membership=MembershipStatus(fingerprint="3fa9", members=(absent,)),
    )
    margins = replace(noisy().margins, accuracy=0.125, macro_f1=0.125)
    blurred = replace(
        perfect, margins=margins, classes=tuple(replace(one, margin=0.1) for one in perfect.classes)
    )
    await page.set_viewport_size(PHONE)
    for metrics in (routed, blurred, scored(0.8, tuple(f"label {k}" for k in range(7)), rows=20_000)):
        versions = (version("12-9f2c9f", metrics, served=True),)
        await show(page, peer, replace(status, metrics=metrics, versions=versions, pinned=True))
        assert await page.evaluate(CUT_OFF) == []
        assert "`" not in await page.inner_text("body")
    await expect(page.locator("#warnings code")).to_have_text(advice.split("`")[1])


async def test_right_to_left_names_are_drawn_as_they_are_on_their_own(page, peer):
    names = ("חיוב (כפול)!", "משלוח 24", "כרטיס Visa חסום", "بطاقة, SIM", "בי”ח_a.2")
    metrics, members = scored(0.8, names), training().members
    status = training(
        name=names[0],
        federation=names[1],
        labels=names,
        aggregator=names[2],
        members=tuple(replace(one, name=name) for one, name in zip(members, names, strict=False)),
        detail=f"round 3; waiting for {names[1]}, {names[2]}",
        warnings=(f"{names[3]} (3 of 9 steps), {names[4]}: 2 rows", "no row has 'x1', 'לא ידוע? 7' or 'y'"),
        metrics=metrics,
        versions=(version("1-a", metrics, members=names),),
        label_holders=(LabelStatus(label=names[3], members=names, other_spellings=names[4:]),),
        likely_twins=(names[:2],),
    )
    await show(page, peer, status)
    for name in (*names, "לא ידוע? 7"):
        alone, *drawn = await page.evaluate(ORDERS_OF, name)
        assert drawn and drawn == [alone] * len(drawn), name
    first, second = [await name.bounding_box() for name in await page.locator("#detail bdi").all()]
    assert first["x"] < second["x"]


async def test_a_waiting_peer_shows_who_holds_each_label_and_how_members_are_reached(page, peer):
    def admitted(name, path, **more):
        fields = {"id": name, "fingerprint": f"3fa9-{name}", "admin": False, "removed": False} | more
        return AdmittedMember(name=name, path=path, **fields)

    members = (
        admitted("ward-1", "direct", admin=True, address="203.0.113.9:443", last_contact_s=1),
        admitted("ward-2", "self"),
        admitted("ward-3", "relayed", via="ward-1", last_contact_s=2),
        admitted("ward-4", "none", last_contact_s=600),
        admitted("ward-3", "none", removed=True, id="earlier", fingerprint="77b0"),
    )
    hebrew = "\u05d7\u05d9\u05d5\u05d1", "\u05de\u05e9\u05dc\u05d5\u05d7"
    status = training(
        state="waiting",
        pending=(PendingPeer("ward-5", "192.0.2.5:7470", "5e5e-0a0a"),),
        accept_command="fedp2p accept --state-dir here",
        membership=MembershipStatus(fingerprint="3fa9-ward-1", members=members, sole_relay="ward-1"),
        label_holders=(
            LabelStatus(
                label="card linking", members=("ward-1", "ward-2"), other_spellings=("card_linking",)
            ),
            LabelStatus(label="stolen", members=("ward-3",)),
        ),
        likely_twins=(("stolen", "stolen card"),),
        warnings=("“{}” and “{}”: 3 rows".format(*hebrew),),
    )
    await show(page, peer, status)
    await expect(page.locator("[data-pending] b")).to_have_text("Train with ward-5 (5e5e-0a0a)?")
    await expect(page.locator("[data-pending] code")).to_have_text("fedp2p accept --state-dir here 5e5e-0a0a")
    await expect(page.locator("[data-held] td")).to_have_text(["“ward-3”", "“ward-1” and “ward-2”"])
    await expect(page.locator("#twins li")).to_have_text("“stolen” and “stolen card”")
    await expect(page.locator("[data-member=ward-1] .tag")).to_have_text(
        ["aggregator", "admin", "sole relay"]
    )
    await expect(page.locator("[data-member=ward-3]")).to_contain_text("3fa9-ward-3Relayed by “ward-1”")
    await expect(page.locator("[data-absent]")).to_contain_text(["10 minutes ago", "ward-377b0Removed"])
    assert "192.0.2." not in await page.inner_text("#members")
    names = [await name.bounding_box() for name in await page.locator("#warnings bdi").all()]
    assert len(names) == 2 and names[0]["x"] < names[1]["x"]

    await peer.stop()
    await peer.start(token="a-long-enough-token")
    await classify(page, "billing")
    await expect(page.locator("#token")).to_be_focused()
    await page.keyboard.type("a-long-enough-token\n")
    await expect(page.locator("#predicted-label")).to_have_text("billing")
