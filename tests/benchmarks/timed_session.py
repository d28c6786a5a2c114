"""Times the steps of a session, as its Python client sees them."""

import contextlib
import json
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import octet
from timed_run import WARM_UP_STEPS


@contextlib.contextmanager
def cluster(programs: Path, folder: str) -> Iterator[str]:
    """A server and a worker on this machine. Yields the server's address."""
    with contextlib.ExitStack() as daemons:

        def start(program: str, *flags: str) -> subprocess.Popen[bytes]:
            daemon = subprocess.Popen([programs / program, *flags], stdout=subprocess.PIPE)
            daemons.enter_context(daemon)
            daemons.callback(daemon.terminate)
            return daemon

        ports = ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]
        server = start("octet-server", f"--state-dir={folder}/state", *ports)
        address = json.loads(server.stdout.readline())["listen"]
        start("octet-worker", f"--server={address}")
        yield address


def session_speed(programs: Path, job: dict[str, Any], steps: int) -> float:
    """Tokens a second, with the steps of a job on synthetic data."""
    length, tokens = job["data"]["seq_len"], job["training"]["batch_tokens"]
    rng = random.Random(0)
    samples = [
        {"input_ids": rng.choices(range(32000), k=length), "weights": [1 / tokens] * (length - 1)}
        for _ in range(tokens // length)
    ]
    with tempfile.TemporaryDirectory() as folder, cluster(programs, folder) as address:
        spec = job | {
            "output_dir": f"{folder}/out",
            "data": {"seq_len": length},
            "checkpoint": {"every_steps": 0},
        }
        with octet.Client(address) as client, client.session(spec, timeout=120) as session:
            for step in range(WARM_UP_STEPS + steps):
                if step == WARM_UP_STEPS:
                    started = time.monotonic()
                session.forward_backward(samples)
                session.optim_step()
            return steps * tokens / (time.monotonic() - started)
