"""Problems that were written and model-labelled from the table of causes alone, without running
`stint why` or reading its code. See problems.py for the format.
"""

from problems import Problem


def appliance(scene, *truth):
    return Problem(f"unseen-{scene}", f"appliance {scene}", *truth)


def scene(program, name, *truth):
    return Problem(f"unseen-{program.split()[0]}-{name}", f"{program} {name}", *truth)


PYTHON, NODE, PERL = "python3 -S gateway.py", "node login.js", "perl collector.pl"

PORTABLE = [
    appliance("calm-reactor"),
    appliance("calm-pool"),
    appliance("calm-batch"),
    appliance("report", "overrun", "reactor", "render_report"),
    appliance("relay", "sleep", "commands", "settle_relay"),
    appliance("vacuum", "lock", "vacuum", "compact_store"),
    appliance("radio-scan", "preempted", "radio", "scan_channels"),
    appliance("same-priority", "preempted", "updater", "verify_image"),
    appliance("inversion", "priority-inversion", "vision", "match_features"),
    appliance("writer-holds", "lock", "config", "reload_routes"),
    appliance("reader-holds", "lock", "exporter", "upload_snapshot"),
    appliance("nested-locks", "lock", "storage", "erase_sector"),
    appliance("record-lock", "lock", "auditor", "audit_ledger"),
    appliance("straggler", "peer", "tile-1", "trace_reflections"),
    appliance("full-queue", "peer", "muxer", "finish_segment"),
    appliance("full-socket", "peer", "uplink", "await_carrier"),
    appliance("key-child", "peer", "keygen", "generate_key"),
    appliance("lost-ack", "timeout", "valves", "await_ack"),
    appliance("lost-datagram", "timeout", "heartbeat", "resolve_host"),
    appliance("fresh-memory", "page-fault", "scope", "fill_fresh_buffers"),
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
