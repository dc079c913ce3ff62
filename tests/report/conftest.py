import pytest

from tests.report.browser import chromium


@pytest.fixture(scope="package")
def browser():
    with chromium() as launched:
        yield launched
