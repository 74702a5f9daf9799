"""gateway.py SCENE: an asyncio service that logs through the logging module."""

import asyncio
import logging
import sys
import threading
import time

MS = 1_000_000
SCENE = sys.argv[1]
START = time.monotonic_ns()
troubles = [START + 800 * MS, START + 1300 * MS]
log = logging.getLogger("gateway")


def trouble_due():
    return troubles and time.monotonic_ns() > troubles[0] and troubles.pop(0)


class MailHandler(logging.Handler):
    """logging holds the handler's lock around emit()."""

    def emit(self, record):
        if record.levelno >= logging.ERROR:
            time.sleep(0.15)


def monitor():
    with open(f"/proc/self/task/{threading.get_native_id()}/comm", "w") as name:
        name.write("monitor")
    while True:
        time.sleep(0.09)
        log.log(logging.ERROR if trouble_due() else logging.INFO, "disk checked")


async def publish():
    due = time.monotonic_ns()
    while due < START + 1700 * MS:
        await asyncio.sleep((due - time.monotonic_ns()) / 1e9)
        log.info("published")
        if SCENE == "blocking-call" and trouble_due():
            time.sleep(0.12)
        end = time.monotonic_ns()
        if end - due > 40 * MS:
            print("late", due, end, flush=True)
        while due <= end:
            due += 25 * MS


log.setLevel(logging.INFO)
log.addHandler(MailHandler())
if SCENE == "log-handler":
    threading.Thread(target=monitor, daemon=True).start()
asyncio.run(publish())
