import os
import shutil
from collections.abc import AsyncIterator

import pytest
from playwright.async_api import Page, async_playwright, expect

from tests.status.made_up import MadeUpPeer

PATIENCE_MS = 60_000  # only a failing test waits this long
BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture
async def peer() -> AsyncIterator[MadeUpPeer]:
    peer = MadeUpPeer()
    await peer.start()
    yield peer
    await peer.stop()


@pytest.fixture
async def page() -> AsyncIterator[Page]:
    """A tab at laptop width. A script error or a breach of the page's security policy fails the test.

    The API is the async one, since playwright's sync API can't share a process with pytest-asyncio.
    """
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    assert executable, "the dashboard's tests need chromium on PATH, as from `apt install chromium`"
    expect.set_options(timeout=PATIENCE_MS)
    problems: list[str] = []
    async with async_playwright() as playwright:
        # Chromium's sandbox refuses to start as root.
        arguments = ["--no-sandbox"] if os.geteuid() == 0 else []
        browser = await playwright.chromium.launch(executable_path=executable, args=arguments)
        page = await browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on(
            "console", lambda said: problems.append(said.text) if "Security Policy" in said.text else None
        )
        yield page
        await browser.close()
    assert not problems
