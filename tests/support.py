"""What the command-line tests share. Each test runs in a scratch folder of its own."""

import contextlib
import csv
import hashlib
import io
import json
import os
import re
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import cross

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("STINT_BUILD", "build")
STINT = BUILD / "stint"
SANITIZED = BUILD.name == "sanitize"
AWKWARD_NAMES = [b"a) R 1 (b", b"new\nline", b'a "quote", too', b"byte\xff", b"</script>", b"=1+1",
                 b"\x1b[31mred"]

# A sanitizer's finding must not pass for one of stint's own exit statuses.
os.environ.setdefault("ASAN_OPTIONS", "exitcode=99")
os.environ.setdefault("UBSAN_OPTIONS", "exitcode=99:print_stacktrace=1")


def stint(*arguments, status=0, **options):
    """Runs stint and checks its exit status, unless that is None."""
    options.setdefault("text", True)
    done = subprocess.run([STINT, *map(str, arguments)], capture_output=True, **options)
    assert status in (None, done.returncode), (done.returncode, done.stderr)
    return done


def stint_json(*arguments, **options):
    return json.loads(stint(*arguments, "--format", "json", **options).stdout)


def stint_csv(*arguments, **options):
    text = stint(*arguments, "--format", "csv", **options).stdout
    return list(csv.DictReader(io.StringIO(text)))


def refusal(*arguments, status=1, **options):
    """The one line with which stint refuses."""
    done = stint(*arguments, status=status, **options)
    assert done.stdout == "" and done.stderr.count("\n") == 1, done
    return done.stderr


def capped(megabytes=300, cpu_seconds=10):
    """Options for stint(). A sanitizer needs terabytes of addresses, and is slow."""
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes * 10**6,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds,) * 2)

    return {} if SANITIZED else {"preexec_fn": cap}


def named(rows, name):
    """The only row with that name. The recorded program's thread goes before a bystander's."""
    found = [row for row in rows if row["name"] == name]
    found = [row for row in found if row.get("traced") is True] or found
    assert len(found) == 1, (name, [row["name"] for row in rows])
    return found[0]


def tool(name):
    """The path of a helper from tests/tools."""
    return BUILD / "tests" / name


def make_trace(path, lines):
    """Writes a trace from lines in the form that tests/tools/events.c describes."""
    text = lines if isinstance(lines, str) else "\n".join(lines)
    subprocess.run([tool("events"), "write", path], input=text + "\n", text=True, check=True)
    return path


def events(path, *kinds):
    """A trace's events as dictionaries; a stack is a list of functions, outermost first."""
    text = subprocess.run([tool("events"), "read", path, *kinds], stdout=subprocess.PIPE,
                          check=True).stdout
    return [json.loads(line) for line in text.splitlines()]


def program(source, *flags, compiler=None, launcher=()):
    """Builds a program for this machine from a source in the checkout; it is cached."""
    source = ROOT / source
    compiler = compiler or ("gcc" if source.suffix == ".c" else "g++")
    if "-linux-" in compiler and not compiler.startswith("x86_64"):
        cross.needed()
    command = [compiler, "-O2", "-g", "-pthread", "-D_GNU_SOURCE", f"-I{ROOT}/include", str(source),
               *map(str, flags)]
    command[:0] = map(str, launcher)
    key = hashlib.sha256(repr(command).encode())
    for path in [source, *sorted(source.parent.glob("*.h")), *(ROOT / "include").glob("*.h"),
                 *launcher[:1]]:
        key.update(path.read_bytes())
    built = ROOT / "build/native" / key.hexdigest()[:16] / source.stem
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=built.parent) as scratch:
            subprocess.run([*command, "-o", f"{scratch}/program"], check=True)
            with contextlib.suppress(FileExistsError):  # another test may be running it by now
                os.link(f"{scratch}/program", built)
    return built


needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root: sudo make test")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def as_text(name):
    """How stint shows a name that is not UTF-8."""
    return name.decode(errors="backslashreplace")


def as_line(name):
    """How it shows one where control characters cannot stand."""
    return re.sub(r"[\x00-\x1f]", lambda found: f"\\x{ord(found[0]):02x}", as_text(name))


@contextlib.contextmanager
def as_nobody(*programs):
    """Gives a folder with copies of stint and the programs, and the words that run a command there
    as an ordinary user."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        for path in [STINT, *BUILD.glob("*.so"), *programs]:
            shutil.copy(path, folder)
        drop = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        yield Path(folder), drop if os.geteuid() == 0 else []
