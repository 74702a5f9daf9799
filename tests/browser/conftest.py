"""Every test runs in both browsers. CI has time for Firefox only in those marked `everywhere`."""

import pytest

pytest.register_assert_rewrite("figures", "user")
import browser  # noqa: E402
import stories  # noqa: E402
import user  # noqa: E402


def pytest_generate_tests(metafunc):
    if "watched_page" in metafunc.fixturenames:
        marks = [] if metafunc.definition.get_closest_marker("everywhere") else [pytest.mark.wide]
        # A browser takes seconds to start, so its tests stay together in one worker.
        metafunc.parametrize("watched_page", [
            pytest.param("chromium", marks=pytest.mark.xdist_group("chromium")),
            pytest.param("firefox", marks=[pytest.mark.xdist_group("firefox"), *marks]),
        ], indirect=True, scope="session")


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
