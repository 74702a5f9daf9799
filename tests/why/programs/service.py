"""A loop of 10 ms in Python:  service.py gc|gil|lock|select|child|queue|healthy"""

import gc
import os
import queue
import re
import select
import sys
import threading
import time

SCENE = sys.argv[1]
lock, requests, replies = threading.Lock(), queue.SimpleQueue(), queue.SimpleQueue()
garbage = [[number] for number in range(100_000 * (SCENE == "gc"))]


def name_thread(name):
    with open("/proc/thread-self/comm", "w") as file:
        file.write(name)


def get_in_the_way():
    name_thread("background")
    while True:
        time.sleep(0.703)
        if SCENE == "gil":
            re.match(r"(a+)+$", "a" * 16 + "b")
        if SCENE == "lock":
            with lock:
                time.sleep(0.12)


def answer():
    name_thread("worker")
    while True:
        if requests.get() % 70 == 0:
            time.sleep(0.1)
        replies.put(None)


threading.Thread(target=answer if SCENE == "queue" else get_in_the_way, daemon=True).start()
for turn in range(1, 161):
    due_ns = time.monotonic_ns() + 10_000_000
    time.sleep(0.01)
    with lock:
        pass
    if SCENE == "queue":
        requests.put(turn)
        replies.get()
    if turn % 70 == 0 and SCENE == "gc":
        gc.collect()
    if turn % 70 == 0 and SCENE == "select":
        select.select([], [], [], 0.1)
    if turn % 70 == 0 and SCENE == "child":
        os.waitpid(os.posix_spawn("/bin/sleep", ["sleep", "0.1"], {}), 0)
    if time.monotonic_ns() - due_ns > 50_000_000:
        print("late", due_ns, time.monotonic_ns(), flush=True)
os._exit(0)
