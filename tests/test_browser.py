"""The report in a real browser: on a phone, on paper, and in the frame that MLflow gives it."""

import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.test_audit import unequal  # noqa: F401

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
#: Lists the words whose letters lie on more than one line.
BROKEN_WORDS = """() => {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
    while (walker.nextNode())
        for (const word of walker.currentNode.data.matchAll(/[A-Za-z0-9_]+/g)) {
            const range = document.createRange();
            range.setStart(walker.currentNode, word.index);
            range.setEnd(walker.currentNode, word.index + word[0].length);
            const lines = new Set([...range.getClientRects()].map(box => Math.round(box.top)));
            if (lines.size > 1) broken.push(word[0]);
        }
    return broken }"""


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")) or not shutil.which("pdftotext"):
        pytest.skip("needs chromium and pdftotext")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()


def test_on_a_phone_on_paper_and_in_mlflows_frame(run, unequal, page):  # noqa: F811
    run("eval", *unequal, "groups=[site,site*age]", "erc.shuffles=19", "out=o")
    report = Path("o/report.html").resolve()
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(report.as_uri())
    overflowing = """[...document.querySelectorAll('body *')].filter(
        e => e.getBoundingClientRect().right > document.documentElement.clientWidth + 1).length"""
    assert page.evaluate(overflowing) == 0
    assert page.evaluate(BROKEN_WORDS) == []
    scales = page.evaluate(
        "[...document.querySelectorAll('.panels img')].map(i => i.width / i.naturalWidth)"
    )
    assert len(scales) > 10 and min(scales) >= 1  # so their 9-point text is at least that large

    cells = page.locator("td, th, pre").all_text_contents()
    page.pdf(path="report.pdf", prefer_css_page_size=True)
    printed = subprocess.check_output(["pdftotext", "-raw", "report.pdf", "-"], text=True)
    printed = "".join(printed.split())
    assert [cell for cell in cells if "".join(cell.split()) not in printed] == []

    page.goto("about:blank")
    page.evaluate(
        """text => { const frame = document.createElement('iframe');
        frame.sandbox = 'allow-scripts'; frame.style = 'width: 380px; height: 700px';
        frame.src = URL.createObjectURL(new Blob([text], {type: 'text/html'}));
        document.body.append(frame) }""",
        report.read_text(),
    )
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="By site", exact=True).click()
    top = frame.get_by_role("heading", name="By site", exact=True).bounding_box()["y"]
    assert 0 <= top < 40
