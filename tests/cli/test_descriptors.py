"""A program may have more libraries than stint may have open files."""

import resource
import shutil
import subprocess
from pathlib import Path

from support import stint, stint_json

LIBRARIES = 150
HOST = """#include <dlfcn.h>
int main(int count, char **paths)
{
    for (int i = 1; i < count; i++)
        ((void (*)(void))dlsym(dlopen(paths[i], RTLD_NOW), "enter"))();
}"""
LIBRARY = """#include <stdlib.h>
void *volatile kept;
static __attribute__((always_inline)) inline void keep_some(void) { kept = malloc(100); }
void enter(void) { keep_some(); }"""


def test_every_library_is_named_down_to_its_inlined_functions():
    for source, flags in (HOST, ["-o", "host"]), (LIBRARY, ["-shared", "-fPIC", "-o", "0.so"]):
        subprocess.run(["gcc", "-g", "-O1", *flags, "-xc", "-"], input=source.encode(), check=True)
    paths = [shutil.copy("0.so", Path(f"{number + 1}.so").resolve()) for number in range(LIBRARIES)]
    stint("record", "-e", "heap", "--", "./host", *paths,
          preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert sum(site["allocations"] for site in stint_json("heap")["sites"]
               if site["function"] == "keep_some") == LIBRARIES
