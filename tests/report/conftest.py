import pytest

from tests.browser import browser  # noqa: F401


@pytest.fixture
def open_report(browser):  # noqa: F811
    """A function that opens a report. Teardown asserts that there was no error, warning, dialog or other request."""
    page, unexpected_events, report_urls = browser.new_page(), [], []
    page.on("console", lambda message: message.type in ("error", "warning") and unexpected_events.append(message.text))
    page.on("pageerror", unexpected_events.append)
    page.on("dialog", unexpected_events.append)
    page.on("request", lambda request: request.url in report_urls or unexpected_events.append(request.url))

    def load_page(path):
        report_urls.append(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield load_page
    page.close()
    assert unexpected_events == []
