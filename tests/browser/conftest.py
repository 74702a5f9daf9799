"""Every test runs in both browsers. CI has time for Firefox only in those marked `everywhere`, and
under the sanitizers for those marked `sanitized`, in which stint itself has most to do."""

import pytest

pytest.register_assert_rewrite("figures", "user")
import browser  # noqa: E402
import stories  # noqa: E402
import user  # noqa: E402
from support import SANITIZED  # noqa: E402


def pytest_generate_tests(metafunc):
    if "watched_page" in metafunc.fixturenames:
        in_ci = {
            "chromium": not SANITIZED or metafunc.definition.get_closest_marker("sanitized"),
            "firefox": not SANITIZED and metafunc.definition.get_closest_marker("everywhere")}
        # A browser takes seconds to start, so its tests stay together in one worker.
        metafunc.parametrize("watched_page", [
            pytest.param(name, marks=[pytest.mark.xdist_group(name),
                                      *([] if is_in else [pytest.mark.wide])])
            for name, is_in in in_ci.items()], indirect=True, scope="session")


@pytest.fixture(scope="session")
def watched_page(request):
    with getattr(browser, request.param)() as launched:
        yield browser.new_page(launched)


@pytest.fixture
def page(watched_page):
    """One tab serves all tests, and each fails on a console error or a network request."""
    page, faults = watched_page
    yield page
    assert faults() == []


@pytest.fixture
def inversion(page):
    user.show(page, stories.inversion("inversion.stint"))
    return "inversion.stint"
