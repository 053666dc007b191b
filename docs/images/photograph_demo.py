"""Saves the README's picture: the first screen of the demo's report. It needs ``chromium``.

Run the demo in an activated environment, and then ``python docs/images/photograph_demo.py REPORT``
with the path that the demo printed.
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).with_name("demo.jpg")

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1060, "height": 744})
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    page.screenshot(path=PICTURE, quality=88)
