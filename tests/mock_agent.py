"""A stand-in for stint-agent that sends whatever a test asks for.

    environment = mock_agent.install(run=[(OUTPUT, b"hello"), (EXIT, b"\\0")], get=[(GET_END, b"")])
    stint("doctor", "--via", "sh", env=environment)

The real route copies it to the "board" and starts it. It greets as the real agent does, sends the
messages in `run` when it is told to start a job, and those in `get` for each file asked of it.
"""

import base64
import os
import struct
import sys
import zlib
from pathlib import Path

# From src/link/channel.h.
STATUS, RUN, GET, BYE = 0x40, 0x42, 0x47, 0x49
HELLO, OUTPUT, ERRORS, TRACE, EXIT, GET_SIZE, GET_DATA, GET_END, FAILURE = range(0x60, 0x69)
MESSAGE_MOST = 16 * 1024


def install(run, get=(), after_get=()):
    """Writes the agent below the current folder, and returns an environment in which stint takes
    it. `after_get` is sent after the answer to the first request for a file."""
    agent = Path("agents/x86_64/stint-agent")
    agent.parent.mkdir(parents=True, exist_ok=True)
    agent.write_text(f"#!{sys.executable} -B\nimport sys\n"
                     f"sys.path.insert(0, {str(Path(__file__).parent)!r})\nimport mock_agent\n"
                     f"if 'serve' in sys.argv: mock_agent.serve({run!r}, {get!r}, {after_get!r})\n")
    return {**os.environ, "STINT_AGENTS": str(agent.parent.parent.resolve())}


class Channel:
    """The agent's end, for a line that loses nothing."""

    def __init__(self):
        self.sent = self.expected = 0

    def frame(self, kind, data):
        payload = bytes([0, self.expected % 256, 0]) + data
        head = bytes([0xf5, 0x9c, kind, self.sent % 256]) + len(payload).to_bytes(3, "little")
        body = head + bytes([zlib.crc32(head) % 256]) + payload
        sys.stdout.buffer.write(body + struct.pack("<I", zlib.crc32(body)))
        sys.stdout.buffer.flush()

    def send(self, messages):
        for kind, data in messages:
            for at in range(0, len(data) or 1, MESSAGE_MOST):
                self.frame(kind, data[at:at + MESSAGE_MOST])
                self.sent += 1

    def received(self):
        """Yields the type of each of the host's messages."""
        for line in sys.stdin.buffer:
            kind = base64.b64decode(line.strip(b"#\n") + b"==")[2]
            self.expected += kind != STATUS
            self.frame(STATUS, b"")
            yield kind


def serve(run, get, after_get):
    channel = Channel()
    channel.send([(HELLO, b"1 %d" % zlib.crc32(Path(sys.argv[0]).read_bytes()))])
    for kind in channel.received():
        if kind == RUN:
            channel.send(run)
        elif kind == GET:
            channel.send([*get, *after_get])
            after_get = []
        elif kind == BYE:
            return channel.send([(BYE, b"")])
