"""Each export is read by its real reader, whose totals must be those of `stint report`."""

import collections
import csv
import json
import os
import random
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from browser import chromium, new_page
from cross import CACHE
from support import (AWKWARD_NAMES, ROOT, as_line, as_text, make_trace, named, program, refusal,
                     stint, stint_json)

FUNCTIONS = ["main;work@a.c:3;leaf@b.c:7", "main;work@a.c:4", "main;work@a.c:5;work@a.c:4",
             r"main;operator<<(a\040\"b\")"]


def story(seed=1, rounds=400):
    """Threads with awkward names, tids 1 up, on two CPUs, with samples, waits and interrupts."""
    rng = random.Random(seed)
    tids = range(1, len(AWKWARD_NAMES) + 1)
    lines = ["fact events=switches,wakeups,irqs,stacks,waits", "fact cpus=2", "fact exact=1",
             "fact source=bpf", f"fact host=cam{seed}", "1000 -1 -1 BEGIN",
             "1000 -1 1 LOCK_NAME lock=64 :=lock", "1000 -1 -1 IRQ_NAME irq=5 :eth0"]
    for tid, name in zip(tids, AWKWARD_NAMES):
        lines.append(f"1000 -1 {tid} THREAD pid=1 prio=120 :" + "".join(f"\\{b:03o}" for b in name))
    now = 2000
    for _ in range(rounds):
        cpu, (tid, waker) = rng.randrange(2), rng.sample(tids, 2)
        for line in [f"{tid} WAIT_BEGIN lock=64 holder_tid={waker} stack=main;take",
                     f"0 WAKEUP woken_tid={tid} prio=120",
                     f"0 SWITCH next_tid={tid} prev_state=2 prev_prio=120 next_prio=120",
                     f"{tid} WAIT_END lock=64 waker_tid={waker}",
                     f"{tid} SPAN_BEGIN :frame", f"{tid} IRQ_ENTER irq=5", f"{tid} IRQ_EXIT irq=5",
                     f"{tid} SAMPLE stack={rng.choice(FUNCTIONS)} weight=1000000",
                     f"{tid} COUNTER value=-3 :depth", f"{tid} SPAN_END",
                     f"{tid} SWITCH next_tid=0 prev_state=3 prev_prio=120 next_prio=120",
                     f"{tid} BLOCKED_AT stack=main;take"]:
            now += rng.randrange(1, 50) * 1000
            lines.append(f"{now} {cpu} {line}")
    return lines


@pytest.fixture(scope="module",
                params=["made up", pytest.param("recorded", marks=pytest.mark.live)])
def trace(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "trace.stint"
    if request.param == "made up":
        return make_trace(path, story())
    stint("record", "-o", path, "--", program("tests/programs/named.c"),
          *map(os.fsdecode, AWKWARD_NAMES))
    return path


def export(trace, format, *options):
    stint("export", trace, "--format", format, "-o", f"out.{format}", *options)
    return f"out.{format}"


def read(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, errors="replace", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def awkward_rows(trace):
    threads = stint_json("report", trace)["threads"]
    return [(name, named(threads, as_text(name))) for name in AWKWARD_NAMES]


def functions(trace, key):
    sums = collections.Counter()
    for row in stint_json("report", trace)["functions"]:
        sums[row["name"]] += row[key]
    return +sums


def test_folded(trace):
    leaves, threads = collections.Counter(), collections.Counter()
    for line in Path(export(trace, "folded")).read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        leaves[stack.split(";")[-1]] += int(count)
        threads[stack.split(";")[0]] += int(count)
    assert leaves == functions(trace, "self")
    assert all(threads[as_line(name)] == row["samples"] for name, row in awkward_rows(trace))


def test_callgrind_annotate(trace):
    def costs(*options):
        text = read("callgrind_annotate", "--threshold=100", "--show-percs=no", "--auto=no",
                    "--show=samples", *options, export(trace, "callgrind"))
        sums = collections.Counter()
        module = r"(?: \[(?:\S*|\[tracing overhead\])\])?"
        for count, name in re.findall(rf"^ *([\d,]+) +[^:\n]*:(.*?){module}$", text, re.M):
            # A function's own cost is at all its levels, and its inclusive cost at the outermost.
            sums[name if options else name.removesuffix("'2")] += int(count.replace(",", ""))
        return +sums
    assert costs() == functions(trace, "self")
    inclusive = costs("--inclusive=yes")
    for name in "main", "work", "leaf", "burn":
        assert inclusive[name] == functions(trace, "total")[name]
    for name, row in awkward_rows(trace):
        assert inclusive[f"thread {as_line(name)} ({row['tid']})"] == row["samples"]


def pprof(path, *options):
    text = read("go", "tool", "pprof", "-symbolize=none", "-top", "-nodefraction=0", *options, path)
    return {name: (int(flat), int(total)) for flat, total, name in
            re.findall(r"^ *(\d+)(?:ns|B)? +\S+% +\S+% +(\d+)(?:ns|B)? +\S+% +(.*)$", text, re.M)}


def test_pprof(trace):
    top = pprof(export(trace, "pprof"), "-sample_index=samples")
    own = functions(trace, "self")
    assert {name: flat for name, (flat, _) in top.items() if flat} == own
    # pprof takes functions of one name in two modules, such as clock_gettime, for one.
    rows = stint_json("report", trace)["functions"]
    for row in rows:
        if [other["name"] for other in rows].count(row["name"]) == 1:
            assert top[row["name"]][1] == row["total"]
    tags = read("go", "tool", "pprof", "-symbolize=none", "-tags", "out.pprof")
    assert all(as_line(name) in tags for name, row in awkward_rows(trace) if row["samples"])


def test_pprof_of_contention_and_wall_clock():
    trace = make_trace("trace.stint", story())
    lock = named(stint_json("locks")["locks"], "=lock")
    contention = export(trace, "pprof", "--profile", "contention")
    assert pprof(contention, "-unit=ns")["take"][0] == lock["wait_ns"]
    assert pprof(contention, "-sample_index=contentions")["take"][0] == lock["waits"]
    wall = pprof(export(trace, "pprof", "--profile", "wall"), "-unit=ns")
    assert wall["leaf"][0] == functions(trace, "self")["leaf"] * 1_000_000
    assert wall["take"][0] > 0


def test_paje(trace):
    dump = read("pj_dump", "-l", 9, export(trace, "paje"))
    for name, row in awkward_rows(trace):
        label = re.escape(as_line(name).replace('"', r"\x22") + f" ({row['tid']})")
        for lane, value, total_ns in [(f"{label}, State", "running", "run_ns"),
                                      (f"{label}, State", "ready", "ready_ns"),
                                      (r"CPU \d+, Runs", label, "run_ns")]:
            pattern = rf"^State, {lane}, \S+ \S+ (\S+), \S+ {value}$"
            assert sum(round(float(seconds) * 1e9)
                       for seconds in re.findall(pattern, dump, re.M)) == row[total_ns]


def test_vite_draws_the_lock_arrows():
    paje = export(make_trace("trace.stint", story(rounds=30)), "paje")
    assert read("pj_dump", paje).count("Link, system, Lock") == 30
    said = subprocess.run(["vite", paje, "-e", "out.svg"], stdout=subprocess.PIPE, text=True,
                          stderr=subprocess.STDOUT, check=True,
                          env={"PATH": os.defpath, "QT_QPA_PLATFORM": "offscreen",
                               "HOME": os.getcwd()}).stdout
    assert "0 errors and 0 warnings" in said
    assert "CPU 1" in Path("out.svg").read_text()


def test_babeltrace(trace):
    text = read("babeltrace2", "--clock-cycles", "--no-delta", export(trace, "ctf"))
    switches, run_ns, last = collections.Counter(), collections.Counter(), {}
    for found in re.findall(r"^\[(\d+)\] \S+ sched_switch: \{ cpu_id = (\d+) .* prev_tid = (\d+), "
                            r".* next_tid = (\d+),", text, re.M):
        now, cpu, leaving, coming = map(int, found)
        since, running = last.get(cpu, (now, None))
        switches[leaving] += 1
        # Where the kernel has left out a switch, nobody knows when the stint began.
        run_ns[leaving] += now - since if running == leaving else 0
        last[cpu] = now, coming
    for _, row in awkward_rows(trace):
        assert (switches[row["tid"]], run_ns[row["tid"]]) == (row["switches"], row["run_ns"])
    assert r'prev_comm = "a \"quote\", too"' in text and r'prev_comm = "new\nline"' in text


def test_babeltrace_is_told_of_loss():
    make_trace("trace.stint", story(rounds=3) + ["9000000 1 -1 LOSS classes=1 count=17 gap_ns=5"])
    done = subprocess.run(["babeltrace2", export("trace.stint", "ctf")], capture_output=True,
                          errors="replace", check=True)
    assert "discarded 17 events" in done.stderr


def perfetto_text(path):
    """PERFETTO_PROTO names the published perfetto_trace.proto, to read with it instead of ours."""
    published = os.environ.get("PERFETTO_PROTO")
    schema = Path(published or ROOT / "src/export/perfetto.proto")
    with open(path, "rb") as packets:
        return read("protoc", f"-I{schema.parent}", schema.name,
                    f"--decode=perfetto{'.protos' if published else ''}.Trace", stdin=packets)


def test_perfetto(trace):
    text = perfetto_text(export(trace, "perfetto"))
    assert not re.search(r"^ *\d+[: ]", text, re.M), "a field that the schema does not have"
    run_ns, last = collections.Counter(), {}
    for cpu, bundle in re.findall(r"cpu: (\d+)\n +compact_sched \{(.*?)\n    \}", text, re.S):
        now = 0
        for step, tid in zip(re.findall(r"switch_timestamp: (\d+)", bundle),
                             re.findall(r"switch_next_pid: (\d+)", bundle)):
            now += int(step)
            since, running = last.get(cpu, (now, 0))
            run_ns[running] += now - since
            last[cpu] = now, int(tid)
    for _, row in awkward_rows(trace):
        assert run_ns[row["tid"]] == row["run_ns"]
        assert len(re.findall(rf"tid: {row['tid']}\n +callstack_iid", text)) == row["samples"]
    assert text.count("TYPE_SLICE_BEGIN") == text.count("TYPE_SLICE_END") > 0
    assert r'name: "a \"quote\", too"' in text


def test_chrome_is_json_with_every_stint(trace):
    events = json.loads(Path(export(trace, "chrome")).read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events
             if event["name"] == "thread_name"}
    for name, row in awkward_rows(trace):
        assert names[row["tid"]] == as_text(name)
        assert sum(round(event["dur"] * 1000) for event in events
                   if (event["tid"], event["name"]) == (row["tid"], "running")) == row["run_ns"]


def test_chrome_in_devtools_trace_engine(trace):
    modules = read(ROOT / "tests/browser/install").strip()
    script = f"""
        import {{analyzeEvents}} from "{modules}/@paulirish/trace_engine/analyze-trace.mjs";
        import fs from "node:fs";
        const {{model}} = await analyzeEvents(JSON.parse(fs.readFileSync(0)).traceEvents);
        const sums = {{}};
        for (const process of model.parsedTrace().data.Renderer.processes.values())
          for (const thread of process.threads.values())
            for (const entry of thread.entries.filter((one) => one.name === "running"))
              sums[thread.name] = (sums[thread.name] ?? 0) + Math.round(entry.dur * 1000);
        console.log(JSON.stringify(sums));"""
    with open(export(trace, "chrome")) as events:
        sums = json.loads(read("node", "--input-type=module", "-e", script, "-", stdin=events))
    assert all(sums[as_text(name)] == row["run_ns"] for name, row in awkward_rows(trace))


def test_chrome_in_speedscope():
    make_trace("trace.stint", story(rounds=1))
    row = next(row for row in stint_json("report")["threads"] if row["tid"] > 0)
    modules = read(ROOT / "tests/browser/install").strip()
    with chromium() as browser:
        page, _ = new_page(browser)
        page.goto(f"file://{modules}/speedscope/dist/release/index.html")
        page.setInputFiles("#file", str(Path(export("trace.stint", "chrome")).resolve()))
        page.getByText("(1/").waitFor()
        page.keyboard.press("t")
        page.getByText(f"tid {row['tid']})").first().click()
        page.keyboard.press("3")
        shown = page.locator("tr", {"hasText": "running"}).innerText()
    assert f"{row['run_ns'] / 1000:.2f}µs" in shown


def duckdb(query):
    found = shutil.which("duckdb", path=os.environ["PATH"] + ":" + str(CACHE / "duckdb/bin"))
    if not found:
        pytest.skip(f"micromamba create -p {CACHE}/duckdb -c conda-forge duckdb-cli")
    return json.loads(read(found, "-json", "-c", query))


def test_tables(trace):
    export(trace, "tables", "--device", "=cam 1")
    sums = duckdb("""select name, device, sum(duration_ns)::bigint as run_ns
                     from 'out.tables/states.csv' join 'out.tables/threads.csv'
                     using (device, trace, thread) where state = 'running' group by all""")
    for name, row in awkward_rows(trace):
        cell = ("'" if name == b"=1+1" else "") + as_line(name)
        assert named(sums, cell) == {"name": cell, "device": "'=cam 1", "run_ns": row["run_ns"]}
    for path in Path("out.tables").iterdir():
        with path.open() as table:
            assert not [cell for row in csv.reader(table) for cell in row
                        if re.match(r"[=+@\t\r]|-(?!\d+$)", cell)]


def test_the_manuals_queries_over_a_fleet():
    os.mkdir("fleet")
    for device in range(100):
        lines = story(device, rounds=20)
        held_ns = (50 + device) * 1_000_000
        make_trace("trace.stint", lines + [
            "20000000 0 0 SWITCH next_tid=2 prev_state=2 prev_prio=120 next_prio=10",
            "20000000 0 2 THREAD pid=1 policy=1 prio=10 :hog",
            "20000000 0 3 THREAD pid=1 policy=1 prio=49 :encoder",
            "21000000 0 2 WAKEUP woken_tid=3 prio=49",
            f"{21000000 + held_ns} 0 2 SWITCH next_tid=3 prev_state=3 prev_prio=10 next_prio=49",
            f"{22000000 + held_ns} 0 3 SWITCH next_tid=0 prev_state=3 prev_prio=49 next_prio=120"])
        stint("export", "--format", "tables", "-o", f"fleet/{device}")
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/exports.md").read_text(), re.S)
    stalls, waits, hottest = map(duckdb, queries)
    assert len(stalls) == 100
    assert stalls[0] == {"device": "cam99", "worst_ms": 149, "thread": "encoder",
                         "cause": "preempted", "culprit": "hog"}
    assert waits[0]["device"] == "cam99" and waits[0]["worst_ms"] == 149
    assert sum(row["seconds"] for row in hottest) == pytest.approx(100 * 20 / 1000)


def test_a_reused_tid_gets_a_track_of_its_own():
    make_trace("trace.stint", story(rounds=30) + [
        "90000000 0 1 THREAD_EXIT", "90001000 0 1 THREAD_START pid=1",
        "90001000 0 1 THREAD pid=1 :again", "90002000 0 0 SWITCH next_tid=1", "90003000 0 -1 END"])
    events = json.loads(Path(export("trace.stint", "chrome")).read_text())["traceEvents"]
    tracks = {event["args"]["name"]: event["tid"] for event in events
              if event["name"] == "thread_name"}
    assert len({tracks["again"], tracks["a) R 1 (b"], tracks["CPU 0"], tracks["CPU 1"], 0}) == 5


def test_filters_apply():
    make_trace("trace.stint", story())
    only = ("--thread", 3, "--from", "20ms", "--to", "60ms")
    row, = stint_json("report", *only)["threads"]
    events = json.loads(Path(export("trace.stint", "chrome", *only)).read_text())["traceEvents"]
    assert sum(round(event["dur"] * 1000) for event in events
               if event["name"] == "running") == row["run_ns"]
    folded = stint("export", "--format", "folded", "--called-by", "leaf", *only).stdout
    assert folded == f'a "quote", too;main;work;leaf {named(row["functions"], "leaf")["self"]}\n'


@pytest.mark.parametrize("format", ["callgrind", "chrome", "ctf", "folded", "paje", "perfetto",
                                    "pprof", "tables"])
def test_a_failed_write_leaves_no_half_file(format):
    make_trace("trace.stint", story())
    assert "cannot write" in refusal(
        "export", "--format", format, "-o", "out",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    assert os.listdir() == ["trace.stint"]


def test_nothing_of_the_users_is_overwritten():
    make_trace("trace.stint", story(rounds=3))
    assert "holds other files" in refusal("export", "--format", "tables", "-o", ".")
    assert "overwrite the trace" in refusal("export", "--format", "chrome", "-o", "trace.stint")
    export("trace.stint", "ctf")
    export("trace.stint", "ctf")
    assert sorted(os.listdir()) == ["out.ctf", "trace.stint"]


def test_a_call_that_is_told_of_late_begins_when_it_began():
    make_trace("trace.stint", ["fact events=calls", "1000 -1 -1 BEGIN",
                               "5000 0 7 CALL_ENTER function=work age_ns=3000",
                               "9000 0 7 CALL_EXIT"])
    found = json.loads(stint("export", "--format", "chrome").stdout)["traceEvents"]
    assert [(each["ts"], each["dur"]) for each in found if each["name"] == "work"] == [(1, 7)]
