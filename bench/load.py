"""One round of load from `wrk`, with the answer checked before and after."""

import json
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from bench.report import check
from bench.stages import Payload

_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("body", "rb"):read("*a")
function done(summary, latency)
  local e = summary.errors
  local failures = e.connect + e.read + e.write + e.status + e.timeout
  print(string.format("[%d, %d, %d, %d]", summary.requests, summary.duration, failures, latency.max))
end
"""


class Load(NamedTuple):
    requests_a_second: float
    longest_ms: float


def load(scratch: Path, payload: Payload, who: str, url: str, connections: int, seconds: int = 2) -> Load:
    payload.check(who, url)
    (scratch / "body").write_bytes(payload.body)
    (scratch / "post.lua").write_text(_SCRIPT)
    headers = [f"-H{name}: {value}" for name, value in payload.headers.items()]
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", "-spost.lua", *headers]
    output = subprocess.check_output([*command, url], cwd=scratch)
    requests, microseconds, failures, longest = json.loads(output.splitlines()[-1])
    check(f"The count of {who}'s failed requests", failures, 0)
    # wrk leaves requests in flight, and their work must not fall into the next server's turn.
    time.sleep(0.1)
    payload.check(who, url)
    return Load(requests / microseconds * 1e6, longest / 1000)
