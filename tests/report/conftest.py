import pytest

from tests.report.browser import chromium


@pytest.fixture(scope="package")
def tab():
    """One tab for all the tests, since a page loads three times as fast in a used one."""
    with chromium() as browser:
        page = browser.new_page(has_touch=True)
        page.set_default_timeout(60_000)
        yield page
