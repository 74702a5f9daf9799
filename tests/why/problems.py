"""The corpus of problems that `stint why` is scored on.

A problem is a command whose own log has a line "late BEGIN_NS END_NS", on CLOCK_MONOTONIC, for each
time that it was late. To add one, put its program in programs/ and in corpus.BUILDERS, and add a
row here. A row without a cause is a healthy program.
"""

import dataclasses
import shlex


@dataclasses.dataclass(frozen=True)
class Problem:
    name: str
    command: str
    cause: str = None
    culprit: str = None  # a pattern for its name
    function: str = None  # a pattern for one that the chain's sentences must name, if any can be
    client: str = None  # a command that is not recorded and has the log, for a server

    @property
    def programs(self):
        return [shlex.split(command)[0] for command in (self.command, self.client) if command]


def daemon(scene, *truth):
    return Problem(scene, f"daemon {scene}", *truth)


def redis(name, command, *truth):
    return Problem(f"redis-{name}",
                   "redis-server --port 0 --unixsocket /tmp/redis --save '' --logfile /dev/null "
                   "--enable-debug-command yes", *truth,
                   client=f"redis_client /tmp/redis '{command}'")


def scene(program, name, *truth):
    return Problem(f"{program.split()[0]}-{name}", f"{program} {name}", *truth)


PYTHON, NODE = "python3 -S service.py", "node service.js"

# These build with any C library.
PORTABLE = [
    daemon("healthy"),
    daemon("work", "overrun", "loop", "recalibrate"),
    daemon("sleep", "sleep", "loop", "retry_backoff"),
    daemon("timeout", "timeout", "loop", "ask_modem"),
    daemon("hang", "hang", "loop", "read_sensor"),
    daemon("child", "peer", "script", "run_script"),
    daemon("crowded", "overrun", "loop", "recalibrate"),
    daemon("hog", "preempted", "hog", "recalibrate"),
    daemon("sem", "lock", "flasher", "recalibrate"),
    daemon("sem-sleep", "lock", "flasher", "use_shared_things"),
    daemon("mutex", "lock", "saver", "recalibrate"),
    daemon("mutex-sleep", "lock", "saver", "use_table"),
    daemon("flock", "lock", "backup", "use_shared_things"),
    daemon("full-pipe", "peer", "logd", "write_log"),
    daemon("rpc", "peer", "server", "recalibrate"),
    daemon("rpc-sleep", "peer", "server", "retry_backoff"),
    daemon("chain", "overrun", "filter", "recalibrate"),
    daemon("chain-sleep", "sleep", "filter", "retry_backoff"),
    daemon("request", "peer", "encoder", "recalibrate"),
    daemon("catch-up-sleep", "lock", "saver", "use_table"),
    daemon("slow-stage", "overrun", "encoder", "encode_frame"),
    daemon("serve-work", "overrun", "loop", "recalibrate"),
    daemon("serve-sleep", "sleep", "loop", "retry_backoff"),
    daemon("serve-mutex", "lock", "saver", "recalibrate"),
]

# So do these, which were written last.
DETOURS = [
    scene("detours", "calm-batches"),
    scene("detours", "joined", "peer", "resizer", "scale_image"),
    scene("detours", "child-output", "peer", "checksum", "sum_firmware"),
    scene("detours", "naps", "sleep", "gauge", "claim_bus"),
    scene("detours", "two-hops", "peer", "modemd", "search_network"),
    scene("detours", "call-under-lock", "peer", "modemd", "search_network"),
    scene("detours", "handler", "overrun", "logger", "parse_settings"),
    scene("detours", "unposted", "timeout", "printer", "await_transfer"),
]

# The loops, locks and queues of these are in code that others wrote. An interpreter's stack does
# not have the script's functions.
ON_RUN_TIMES = [
    scene("pool", "healthy"),
    scene("pool", "future", "peer", "worker", "*compress_logs"),
    scene("pool", "shared", "lock", "housekeeper", "*rebuild_index"),
    scene("frames", "healthy"),
    scene("frames", "mutex", "lock", "saver", "save_settings"),
    scene("frames", "sleep", "sleep", "frames", "await_vsync"),
    scene("frames", "spawn", "peer", "sleep", "poll_battery"),
    scene("frames", "work", "overrun", "frames", "lay_out"),
    scene(PYTHON, "healthy"),
    scene(PYTHON, "gc", "overrun", "python3"),
    scene(PYTHON, "gil", "peer", "background"),
    scene(PYTHON, "lock", "lock", "background"),
    scene(PYTHON, "select", "timeout", "python3"),
    scene(PYTHON, "child", "peer", "sleep"),
    scene(PYTHON, "queue", "lock", "worker"),
    scene(NODE, "healthy"),
    scene(NODE, "parse", "overrun", "node", "*Json*"),
    scene(NODE, "child", "peer", "sleep", "*SyncProcessRunner*"),
    scene("ticker", "healthy"),
    scene("ticker", "lock", "overrun", "ticker", "main.reindex"),
    redis("healthy", "PING"),
    redis("sleep", "DEBUG SLEEP 0.1", "sleep", "redis-server", "debugCommand"),
    redis("script", 'EVAL "for i=1,600000 do end" 0', "overrun", "redis-server", "*[Ll]ua*"),
    redis("bits", "SETBIT big 200000000 1\r\nDEL big", "page-fault", "redis-server",
          "setbitCommand"),
    redis("lcs", 'EVAL "redis.call(\\"setrange\\",\\"a\\",900,1) '
                 'redis.call(\\"lcs\\",\\"a\\",\\"a\\")" 0',
          "overrun", "redis-server", "lcsCommand"),
]

# Whole programs of others, with nothing wrong.
HEALTHY = [Problem(name, command) for name, command in {
    "pigz": "pigz -p 4 -k -f data",
    "xz": "xz -0 -T 2 --block-size=300000 -k -f data",
    "gzip": "busybox gzip -k -f data",
    "sort": "sort --parallel=2 -o sorted data",
    "pipeline": "busybox sh -c 'busybox cat data | busybox gzip | busybox gunzip | busybox wc'",
    "shell-loop": "busybox sh -c 'for i in `busybox seq 40`; do busybox usleep 20000; done'",
    "shell-forks": "busybox sh -c 'for i in `busybox seq 60`; do busybox ls / >/dev/null; done'",
    "top": "busybox top -b -d 0.1 -n 15",
    "watch": "busybox timeout 2 busybox watch -n 0.1 busybox date",
    "sqlite": "sqlite3 db 'create table t as select value, randomblob(50) from "
              "generate_series(1, 20000); select count(*) from t order by 1'",
    "cyclictest": "cyclictest -q -p 40 -i 2000 -l 500 -t 2 --default-system",
    "sysbench": "sysbench threads --threads=4 --time=1 run",
    "perl": "perl -e 'select(undef, undef, undef, 0.005 + rand(0.02)) for 1..100'",
    "gstreamer": "gst-launch-1.0 -q --gst-plugin-load=/work/libgstcoreelements.so "
                 "fakesrc num-buffers=150 sizetype=2 sizemax=100 datarate=10000 format=time "
                 "! queue ! fakesink sync=true",
}.items()]
