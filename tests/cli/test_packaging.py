"""What is installed works wherever it is put, for an ordinary user."""

import os
import re
import subprocess
from pathlib import Path

import cross
import pytest
from firmware import images
from support import BUILD, ROOT, STINT, as_nobody, stint


def output(*command, **options):
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True,
                          **options).stdout


def explains_the_example(prefix, nobody, folder):
    """The preload library must be found for the lock to have its name."""
    run = [*nobody, prefix / "bin/stint"]
    output(*run, "record", "--", prefix / "lib/stint/examples/video", cwd=folder)
    assert "config_lock" in output(*run, "locks", cwd=folder)
    assert "encoder" in output(*run, "why", cwd=folder)


@pytest.fixture(scope="module")
def moved():
    cross.agent("x86_64")
    with as_nobody() as (folder, nobody):
        output("cmake", "--install", BUILD, "--prefix", folder / "first")
        os.rename(folder / "first", folder / "moved")
        yield folder / "moved", nobody


def test_a_moved_installation_records_and_explains_the_example(moved):
    prefix, nobody = moved
    explains_the_example(prefix, nobody, prefix.parent)


def test_a_moved_installation_finds_its_agents(moved):
    prefix, nobody = moved
    run = [*nobody, prefix / "bin/stint"]
    output(*run, "record", "--via", "sh", "--board-dir", prefix.parent, "--",
           prefix / "lib/stint/examples/video", "1", cwd=prefix.parent)
    assert "config_lock" in output(*run, "locks", cwd=prefix.parent)


def test_the_installed_probe_builds_and_records(moved):
    output("make", "-C", moved[0] / "share/stint/firmware/examples/firmware", f"OUT={Path.cwd()}")
    stint("record", "--probe", images.over_serial(Path("example.elf")), "--elf", "example.elf",
          "-d", "0.2s")
    assert "filter_block" in stint("report").stdout


def test_nothing_installed_names_where_it_came_from(moved):
    """Programs name their sources for a debugger's sake, but not their prefix."""
    for path in filter(Path.is_file, moved[0].rglob("*")):
        content = path.read_bytes()
        assert bytes(moved[0].parent) not in content, path
        assert content.startswith(b"\x7fELF") or bytes(ROOT) + b"/" not in content, path


def test_the_deb_explains_the_example_and_depends_on_all_that_it_links():
    with as_nobody() as (folder, nobody):
        output("cpack", "-B", folder, "-D", "CPACK_DEBIAN_COMPRESSION_TYPE=zstd", cwd=BUILD)
        deb, = folder.glob("stint_*.deb")
        output("dpkg-deb", "-x", deb, folder)
        explains_the_example(folder / "usr", nobody, folder)
        depends = re.findall(r"(?:^|, )([\w.+-]+)", output("dpkg-deb", "-f", deb, "Depends"))
    provided = output("dpkg", "-L", *depends, "libtinfo6")
    for library in re.findall(r"NEEDED.*\[(.*)\]", output("readelf", "-d", STINT)):
        assert f"/{library}\n" in provided or re.match("lib(a|ub)san", library)


def test_pkg_config_finds_the_header(moved):
    flags = output("pkg-config", "--cflags", "stint",
                   env={**os.environ, "PKG_CONFIG_PATH": str(moved[0] / "share/pkgconfig")})
    output("gcc", *flags.split(), "-pthread", "-D_GNU_SOURCE",
           moved[0] / "share/stint/examples/video.c", "-o", "video")


def commands():
    return re.findall(r"^  (?!stint )([a-z]+) ", stint("--help").stdout, re.M)


def test_each_command_has_examples_and_a_manual_page_with_every_option(moved):
    for command in commands():
        help_text = stint(command, "--help").stdout
        assert "\nExamples:\n" in help_text
        shown = subprocess.run(["man", "--warnings", "-M", moved[0] / "share/man", "stint",
                                command], capture_output=True, text=True, check=True)
        assert shown.stderr == ""
        for option in re.findall(r"^  .... *(--[a-z-]+)", help_text, re.M):
            assert option in shown.stdout


def completions(prefix, typed):
    script = f"""source {prefix}/share/bash-completion/completions/stint
                 COMP_WORDS=({prefix}/bin/stint {typed}); COMP_CWORD={len(typed.split())}
                 _stint; echo "${{COMPREPLY[@]}}" """
    return set(output("bash", "-c", script).split())


@pytest.mark.parametrize("typed, offered", [
    ("re", {"record", "report", "resolve"}),
    ("report --thr", {"--thread"}),
    ("export --format p", {"perfetto", "paje", "pprof"}),
])
def test_completion(moved, typed, offered):
    assert completions(moved[0], typed) == offered


@pytest.mark.parametrize("typed", ["export --format", "export --profile", "report --format",
                                   "report --by", "report --tree", "record --source",
                                   "record --sampler", "record --sample-on", "record --events"])
def test_completion_offers_only_values_that_the_help_names(moved, typed):
    command, option = typed.split()
    explained = re.search(rf"{option} .*(\n {{8,}}.*)*", stint(command, "--help").stdout)[0]
    offered = {word.lstrip("+") for word in completions(moved[0], f"{typed} ''")}
    assert offered and offered <= set(re.findall(r"[\w-]+", explained))


def test_the_reference_is_the_help():
    """To renew it: tools/manual build/stint reference"""
    written = (ROOT / "docs/commands.md").read_text().split("## Reference\n")[1]
    assert written == output(ROOT / "tools/manual", STINT, "reference")


def test_the_version_is_in_the_changelog():
    version = stint("--version").stdout.split()[1]
    assert f"## {version}" in (ROOT / "CHANGELOG.md").read_text()
