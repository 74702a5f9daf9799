"""Problems that were written and model-labelled from the table of causes alone, without running
`stint why` or reading its code. See problems.py for the format.
"""

from problems import Problem


def appliance(program, name, *truth):
    return Problem(f"unseen-{name}", f"{program} {name}", *truth)


def scene(program, name, *truth):
    return Problem(f"unseen-{program.split()[0]}-{name}", f"{program} {name}", *truth)


PYTHON, NODE, PERL = "python3 -S gateway.py", "node login.js", "perl collector.pl"

PORTABLE = [
    appliance("dawdlers", "calm-reactor"),
    appliance("holders", "calm-pool"),
    appliance("rivals", "calm-batch"),
    appliance("dawdlers", "report", "overrun", "reactor", "render_report"),
    appliance("dawdlers", "relay", "sleep", "commands", "settle_relay"),
    appliance("holders", "vacuum", "lock", "vacuum", "compact_store"),
    appliance("rivals", "radio-scan", "preempted", "radio", "scan_channels"),
    appliance("rivals", "same-priority", "preempted", "updater", "verify_image"),
    appliance("rivals", "inversion", "priority-inversion", "vision", "match_features"),
    appliance("holders", "writer-holds", "lock", "config", "reload_routes"),
    appliance("holders", "reader-holds", "lock", "exporter", "upload_snapshot"),
    appliance("holders", "nested-locks", "lock", "storage", "erase_sector"),
    appliance("holders", "record-lock", "lock", "auditor", "audit_ledger"),
    appliance("peers", "straggler", "peer", "tile-1", "trace_reflections"),
    appliance("peers", "full-queue", "peer", "muxer", "finish_segment"),
    appliance("peers", "full-socket", "peer", "uplink", "await_carrier"),
    appliance("peers", "key-child", "peer", "keygen", "generate_key"),
    appliance("peers", "lost-ack", "timeout", "valves", "await_ack"),
    appliance("peers", "lost-datagram", "timeout", "heartbeat", "resolve_host"),
    appliance("dawdlers", "fresh-memory", "page-fault", "scope", "fill_fresh_buffers"),
]

ON_RUN_TIMES = [
    scene("studio", "wait-for", "timeout", "studio", "*await_licence*"),
    scene("studio", "dropped-future", "peer", "thumbnailer", "*write_thumbnail*"),
    scene("kiosk", "healthy"),
    scene("kiosk", "pool-reply", "peer", "decoder", "decode_poster"),
    scene("kiosk", "catalogue", "lock", "price-sync", "fetch_prices"),
    scene(PYTHON, "blocking-call", "sleep", "python3"),
    scene(PYTHON, "log-handler", "lock", "monitor"),
    scene(NODE, "hash", "overrun", "node", "*[Pp][Bb][Kk][Dd][Ff]2*"),
    scene(PERL, "regex", "overrun", "perl", "Perl_*"),
    scene(PERL, "pipe", "peer", "diskstat"),
    scene("spooler", "healthy"),
    scene("spooler", "flock", "lock", "rotator", "main.rotateSpool"),
]
