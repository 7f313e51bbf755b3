"""Takes the README's pictures of the demo's console: `make screenshots`. Needs Chromium, and looks best with Inter."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

IMAGES = Path(__file__).parent / "images"


def take_pictures(link):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 880}, device_scale_factor=1.5)
        page.goto(link)
        page.get_by_role("link", name="Schedule").click()
        expect(page.locator(".lanes .promise").first).to_be_visible(timeout=30_000)
        page.screenshot(path=IMAGES / "schedule.png")

        page.get_by_role("link", name="Budgets").click()
        page.get_by_label("Share of science", exact=True).fill("3.5")
        page.keyboard.press("Enter")
        expect(page.locator("#draft-bar")).to_be_visible(timeout=30_000)
        page.screenshot(path=IMAGES / "budgets.png")


def main():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "allot", "up", "--demo", "--port", "0", "--data", f"{folder}/data"]
        env = os.environ | {"ALLOT_JOBS_DIR": f"{folder}/jobs"}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as demo:
            try:
                take_pictures(next(line for line in demo.stdout if line.startswith("See it all")).split()[-1])
            finally:
                demo.terminate()


if __name__ == "__main__":
    main()
