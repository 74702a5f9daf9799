"""Debian's kernels and user spaces for other CPUs, unpacked from its packages into a cache.

apt is given lists, a cache and a status file of its own, so the machine's stay as they are.
"""

import fcntl
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import cross

CACHE = cross.CACHE / "debian"
USER_SPACE = ("busybox", "libc6", "libgcc-s1", "libstdc++6")


def apt(program, architecture, *arguments, **options):
    state = CACHE / architecture / "apt"
    settings = {"APT::Architecture": architecture, "APT::Architectures": architecture,
                "Dir::State::lists": state / "lists", "Dir::State::status": state / "status",
                "Dir::Cache": state / "cache", "APT::Sandbox::User": "root"}
    words = [program, "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    if not (state / "status").exists():
        for folder in "lists/partial", "cache/archives/partial":
            (state / folder).mkdir(parents=True, exist_ok=True)
        (state / "status").touch()
    return subprocess.run([*words, *arguments], check=True, stdout=subprocess.PIPE, text=True,
                          **options).stdout


def unpack(package, folder, wanted):
    """Takes the members whose paths match `wanted`. No path may lead out of the folder."""
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as deb:
        with tarfile.open(fileobj=deb.stdout, mode="r|") as archive:
            for member in archive:
                if not (folder / member.name).resolve().is_relative_to(folder):
                    raise ValueError(f"{package.name} has the path {member.name}")
                if re.match(wanted, member.name):
                    archive.extract(member, folder)


def cached(architecture, name, packages, wanted):
    """A folder with the wanted files of the packages that `packages()` names."""
    folder = CACHE / architecture / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            apt("apt-get", architecture, "update")
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                scratch = Path(scratch).resolve()
                apt("apt-get", architecture, "download", *packages(), cwd=scratch)
                for package in scratch.glob("*.deb"):
                    unpack(package, scratch / "files", wanted)
                shutil.move(scratch / "files", folder)
    return folder


def root(architecture):
    """A root file system with BusyBox and the C and C++ libraries."""
    return cached(architecture, "root", lambda: USER_SPACE,
                  r"\./(?!usr/share/|usr/lib/.*/gconv)")


def kernel(architecture, flavour, device_tree=None):
    """The image of linux-image-FLAVOUR. A device tree is put beside it, with the suffix .dtb."""
    def packages():
        needs = apt("apt-cache", architecture, "depends", f"linux-image-{flavour}")
        return re.findall(r"Depends: (linux-image-\S+)", needs)

    folder = cached(architecture, f"kernel-{flavour}", packages,
                    rf"\./boot/|.*/{re.escape(device_tree or '-')}$")
    image = next(folder.glob("boot/vmlinu?-*[!b]"))
    if device_tree and not image.with_suffix(".dtb").exists():
        shutil.copy(next(folder.glob(f"usr/**/{device_tree}")), image.with_suffix(".dtb"))
    return image
