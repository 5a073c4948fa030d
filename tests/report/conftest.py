import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from burstspark.cli import main
from burstspark.report.page import render_report


def launch_browser(playwright):
    if path := os.environ.get("TEST_FIREFOX"):
        return playwright.firefox.launch(channel="moz-firefox", executable_path=path)
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the report's tests need Chromium on PATH")
    return playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="package")
def browser():
    """One browser for all the tests, in a time zone that no result uses."""
    with sync_playwright() as playwright:
        yield launch_browser(playwright).new_context(offline=True, timezone_id="America/Los_Angeles")


@pytest.fixture
def open_report(browser, tmp_path):
    """Open a result's report. Any console message, error, dialog or external request fails the test."""
    file, problems = tmp_path / "report.html", []
    page = browser.new_page()
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(file.as_uri()) or problems.append(request.url))

    def open_page(result, *, width=1280, fragment=""):
        file.write_text(render_report(result), "utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(file.as_uri() + fragment)
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    page.close()
    assert problems == []


@pytest.fixture
def run_query(capsys):
    """Run a query command on a result. Return its stdout, or its stderr if the expected `status` is nonzero."""

    def run_command(command, result, *options, status=0):
        capsys.readouterr()
        assert main([command, str(result.directory), *map(str, options)]) == status
        stdout, stderr = capsys.readouterr()
        if status:
            assert (stdout, stderr.count("\n")) == ("", 1)
        return stderr if status else stdout

    return run_command
