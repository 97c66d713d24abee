"""Opening a page in Chromium, with the network off."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver


@contextmanager
def opened(path):
    """Fails if the page logs an error, fetches anything, has a broken image, or is wider than the window."""
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    quiet = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run")
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)
    for flag in ("--headless", "--window-size=1100,900", *quiet, *as_root):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as page:
        page.set_network_conditions(offline=True, latency=0, throughput=0)
        page.get(f"file://{path}")
        yield page
        assert [entry for entry in page.get_log("browser") if entry["level"] == "SEVERE"] == []
        assert (
            page.execute_script(
                "return performance.getEntriesByType('resource').filter(e => e.name.startsWith('http'))"
            )
            == []
        )
        assert page.execute_script("return [...document.images].every(image => image.naturalWidth > 0 && image.alt)")
        assert page.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def text_of(page):
    return page.execute_script("return document.body.innerText")
