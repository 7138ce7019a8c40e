import shutil

import pytest

from policybench.api.run import parts_of
from policybench.report.html.page import report_html
from tests.programs.conftest import build, watched  # noqa: F401 - fixtures

# The headless shell opens a page in a fraction of the whole browser's time.
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser")


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def opened(browser, tmp_path):
    """Open a run's report, or HTML. It must load nothing else and raise no error."""
    problems, contexts = [], []

    def show(shown, address="", **context):
        html = shown if isinstance(shown, str) else report_html(parts_of(shown))
        (tmp_path / "report.html").write_text(html, "utf-8")
        contexts.append(browser.new_context(permissions=["clipboard-read"], **context))
        page = contexts[-1].new_page()
        page.set_default_timeout(20_000)
        page.on("pageerror", problems.append)
        page.on("console", problems.append)
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
        page.goto((tmp_path / "report.html").as_uri() + address)
        return page

    yield show
    for context in contexts:
        context.close()
    assert not problems
