"""Builds load.cc on real kernels, from your own trees. Each variable may list several, with colons:

    FREERTOS=path   FreeRTOS-Kernel, 9 to 11; its headers need libnewlib-dev
    THREADX=path    ThreadX 6
    ECOS=path       eCos, with ecosconfig, i386-elf-gcc, arm-eabi-gcc and powerpc-eabi-gcc on PATH

Run as a program from tests/, with -m, this records the traces in recorded/ anew.
"""

import os
import re
import shlex
import shutil
import tempfile
from functools import partial
from pathlib import Path

from firmware import images
from firmware.images import CORTEX_M3, EXAMPLE, HERE, LINK, PROBE, ROOT, cached, run
from support import STINT

LIBC_HEADERS = ["-idirafter", "/usr/include/newlib"]


def trees(variable):
    return [Path(path) for path in os.environ.get(variable, "").split(":") if path]


def short_paths(tree):
    return [f"-fdebug-prefix-map={ROOT}=stint", f"-fdebug-prefix-map={tree}=kernel"]


def with_port(name, tree):
    port = PROBE / "ports" / name
    return [*short_paths(tree),
            "-DSTINT_PROBE", "-Wall", "-fno-exceptions", *LIBC_HEADERS, f"-I{HERE / name}",
            f"-I{port}", HERE / name / "kernel.c", HERE / "no_libc.c", PROBE / "stint_probe.c",
            port / "stint_probe_port.c"]


def freertos(tree, *flags, cpu="cortex-m3", load="load.cc"):
    folder = tree / "portable/GCC" / ("RISC-V" if cpu == "rv32" else "ARM_CM3")
    command = [*CORTEX_M3, EXAMPLE / "board.c"] if cpu == "cortex-m3" else [
        *images.CPUS[cpu], *images.FREESTANDING, "-Os", "-Wl,--section-start=.init=0x80000000",
        "-Wl,-Ttext=0x80000100", "-nostdinc", "-isystem",
        run(images.CPUS[cpu][0], "-print-file-name=include").strip(), "-D__IEEE_LITTLE_ENDIAN",
        "-DportasmHANDLE_INTERRUPT=freertos_risc_v_application_interrupt_handler",
        f"-I{folder}/chip_specific_extensions/RV32I_CLINT_no_extensions", f"-I{EXAMPLE}",
        HERE / "freertos/virt.c", folder / "portASM.S"]
    return cached(cpu, (tree, flags, load), lambda _, image: run(
        *command, *with_port("freertos", tree), *flags, f"-I{tree}/include", f"-I{folder}",
        HERE / load,
        *(tree / name for name in ("tasks.c", "queue.c", "list.c", "portable/MemMang/heap_4.c")),
        folder / "port.c", "-Wl,--wrap=vTaskSwitchContext", *(LINK if cpu == "cortex-m3" else []),
        "-o", image))


def threadx(tree, *flags):
    folder = tree / "ports/cortex_m3/gnu"
    sources = [path for path in [*(tree / "common/src").glob("*.c"), *(folder / "src").glob("*.S")]
               if re.match("txe?_(byte|initialize|mutex|thread|time)", path.name)
               and not re.search("info_get|notify$", path.stem) or "error_notify" in path.stem]
    wraps = [f"-Wl,--wrap=_txe_{name}"
             for name in ("mutex_get", "mutex_put", "byte_allocate", "byte_release")]
    return cached("threadx", (tree, flags), lambda _, image: run(
        *CORTEX_M3, *with_port("threadx", tree), *flags, "-DTX_INCLUDE_USER_DEFINE_FILE",
        "-DTX_ENABLE_EXECUTION_CHANGE_NOTIFY", "-DSTINT_THREADX_WRAPS", *wraps,
        f"-I{tree}/common/inc", f"-I{folder}/inc", HERE / "load.cc", EXAMPLE / "board.c", *sources,
        *LINK, "-o", image))


OWN_LINE = {"CYGDAT_STINT_LINK": "OWN"}
# The target nearest to QEMU's machine, and what differs. Two values are a bool and its data.
ECOS_TARGETS = {
    "i386": ("pc_rltk8139", {"CYG_HAL_STARTUP": "GRUB"}),
    "arm9": ("integrator_arm9", {**OWN_LINE, "CYGNUM_HAL_RTC_PERIOD": "625",
                                 "CYGSEM_HAL_USE_ROM_MONITOR": "0 0",
                                 "CYGNUM_STINT_SAMPLE_VECTOR": "1 6"}),
    "cortex-m3": ("ek-lm3s811", {**OWN_LINE, "CYGNUM_STINT_BUFFER_EVENTS": "1024",
                                 "CYGNUM_STINT_SAMPLE_VECTOR": "1 20"}),
    "powerpc": ("moab", {**OWN_LINE, "CYGHWR_HAL_POWERPC_CPU_SPEED": "333",
                         "CYGSEM_HAL_POWERPC_COPY_VECTORS": "1"}),
}
POWERPC_WRAPS = [f"-Wl,--wrap={name}_init"
                 for name in ("hal_platform", "hal_variant", "hal_if_diag", "cyg_io")]
ECOS_LINKS = {
    "SERIAL": {"CYGPKG_IO_SERIAL_DEVICES": "1", "CYGPKG_IO_SERIAL_I386_PC_SERIAL1": "1",
               "CYGNUM_IO_SERIAL_I386_PC_SERIAL1_BAUD": "115200"},
    "TCP": {"CYGHWR_NET_DRIVER_ETH0_BOOTP": "0", "CYGHWR_NET_DRIVER_ETH0_ADDRS": "1",
            "CYGHWR_NET_DRIVER_ETH0_ADDRS_IP": "10.0.2.15",
            "CYGHWR_NET_DRIVER_ETH0_ADDRS_BROADCAST": "10.0.2.255",
            "CYGHWR_NET_DRIVER_ETH0_ADDRS_GATEWAY": "10.0.2.2"},
}


def ecos(tree, cpu, link=None):
    """With the probe's package. `link` is a value of CYGDAT_STINT_LINK."""
    target, options = ECOS_TARGETS[cpu]
    link = link or options.get("CYGDAT_STINT_LINK", "SERIAL")
    options = {**options, "CYGDAT_STINT_LINK": link, "CYGFUN_STINT_HEAP": "1",
               **ECOS_LINKS.get(link, {})}

    def build(folder, image):
        run(ROOT / "tools/ecos-package", tree / "packages", folder / "package")
        (folder / "options.ecm").write_text("".join(
            f"cdl_option {name} {{ user_value {value} }};\n" for name, value in options.items()))
        place = {"cwd": folder, "env": {
            **os.environ, "ECOS_REPOSITORY": f"{folder}/package:{tree}/packages"}}
        for step in (["new", target, "net" if link == "TCP" else "kernel"],
                     ["add", "stint"], ["import", "options.ecm"], ["resolve"], ["tree"]):
            run("ecosconfig", *step, **place)
        run("make", "-s", "headers", **place)
        for layout in folder.glob("install/include/pkgconf/mlt_cortexm_lm3s*"):
            layout.chmod(0o644)  # QEMU's part has eight times the RAM
            layout.write_text(re.sub(r"0x0*2000\b|1024\*8", "0x10000", layout.read_text()))
        run("make", "-s", **place)
        made = dict(re.findall(r"ECOS_(\w+) = (.*)",
                               (folder / "install/include/pkgconf/ecos.mak").read_text()))
        run(made["COMMAND_PREFIX"] + "gcc", *shlex.split(made["GLOBAL_CFLAGS"]), "-std=gnu++11",
            "-fno-threadsafe-statics", "-Iinstall/include", "-Iinstall/include/cyg/stint",
            "-DSTINT_PROBE=1", f"-I{HERE}", HERE / "load.cc", *(HERE / "ecos").glob("*.cc"),
            *shlex.split(made["GLOBAL_LDFLAGS"]), "-Linstall/lib", "-Ttarget.ld",
            *(POWERPC_WRAPS if cpu == "powerpc" else []), "-o", image, **place)
    return cached(f"ecos-{cpu}", (tree, link), build)


# By a name for each: the function that builds it.
BUILDS = {
    **{f"freertos {tree.name}": partial(freertos, tree) for tree in trees("FREERTOS")},
    **{f"freertos {tree.name} rv32": partial(freertos, tree, cpu="rv32")
       for tree in trees("FREERTOS") if (tree / "portable/GCC/RISC-V").exists()},
    **{f"threadx {tree.name}": partial(threadx, tree) for tree in trees("THREADX")},
    **{f"ecos {tree.name} {cpu}": partial(ecos, tree, cpu)
       for tree in trees("ECOS") for cpu in ECOS_TARGETS},
}


def record(elf, path):
    run(STINT, "record", "--probe", images.over_serial(elf), "--elf", elf, "-d", "4s", "-o", path)
    return path


if __name__ == "__main__":
    for built in (threadx(trees("THREADX")[-1]), ecos(trees("ECOS")[-1], "arm9")):
        with tempfile.TemporaryDirectory() as scratch:  # a trace keeps the path of its ELF
            record(Path(shutil.copy(built, scratch)), HERE / f"recorded/{built.stem}.stint")
