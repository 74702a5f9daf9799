import os
import signal
import tempfile
from pathlib import Path

import pytest

import cross
import support

# A shell's background job ignores the first two, and nohup the third. Every program tested would
# inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=support.SANITIZED)
def sanitizer_findings(monkeypatch):
    """A finding in any of stint's processes fails the test, and is kept where CI looks, so that a
    second run cannot hide it."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        for name in "ASAN_OPTIONS", "UBSAN_OPTIONS":
            monkeypatch.setenv(name, f"{os.environ[name]}:log_path={folder}/report")
        yield
        reports = [path.read_text(errors="replace") for path in Path(folder).iterdir()]
    findings = "".join(text for text in reports if "SUMMARY:" in text or "runtime error" in text)
    if findings:
        with open(support.BUILD / "findings", "a") as kept:
            kept.write(findings)
        pytest.fail(findings)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """In CI a skip is a failure, but for what `make check` leaves to `make test`, and what
    the sanitized run leaves to the plain one."""
    report = (yield).get_result()
    allowed = [cross.LEFT_OUT, *(["a sanitizer needs"] if support.SANITIZED else [])]
    if (report.skipped and os.environ.get("CI")
            and not any(reason in str(report.longrepr) for reason in allowed)):
        report.outcome = "failed"
        report.longrepr = f"skipped, which CI does not allow: {report.longrepr}"
