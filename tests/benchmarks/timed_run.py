"""Times the first steps of a job through `octet run`."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_meters import DeviceMemory

sys.path.append(str(Path(__file__).parent / "../testing"))
from observe import read_steps

# The first step measures FP8 scales and picks algorithms, and the card's clock settles in the next.
WARM_UP_STEPS = 2


@dataclass
class Run:
    """The steps after the warm-up, as metrics.jsonl has them."""

    steps: list[dict[str, Any]]
    resolved_spec: dict[str, Any]
    seconds_to_first_report: float
    # What the engine allocated, and NVML's peak, which includes CUDA's own share.
    allocated_bytes: int
    peak_bytes: int

    def memory(self) -> str:
        return f"{self.peak_bytes / 2**30:.2f} GiB ({self.allocated_bytes / 2**30:.2f} allocated)"

    def per_second(self, field: str) -> float:
        return self.total(field) / self.total("seconds")

    def total(self, field: str) -> float:
        return float(sum(step[field] for step in self.steps))

    def start_up_seconds(self) -> float:
        """Counts whatever the first step takes beyond a usual one as part of starting."""
        return self.seconds_to_first_report - self.total("seconds") / len(self.steps)


def timed_run(octet: Path, spec: dict[str, Any], steps: int) -> Run:
    """Interrupts the job after the timed steps, so that it saves and exports nothing."""
    with tempfile.TemporaryDirectory() as folder:
        job, output, log = (Path(folder) / name for name in ["job.json", "out", "log"])
        training = spec["training"] | {"steps": 1000}
        own = {"output_dir": str(output), "training": training, "checkpoint": {"every_steps": 0}}
        job.write_text(json.dumps(spec | own))
        meter, peak = DeviceMemory(), 0
        started = time.monotonic()
        first_report = 0.0
        lines: list[dict[str, Any]] = []
        with log.open("w") as sink:
            process = subprocess.Popen(
                [octet, "run", job, "--json"], stdout=subprocess.PIPE, stderr=sink
            )
        try:
            while len(lines) < WARM_UP_STEPS + steps:
                if process.poll() is not None:
                    sys.exit(f"octet run ended early:\n{log.read_text()}")
                time.sleep(0.02)
                peak = max(peak, meter.used())
                lines = read_steps(output)
                if lines and not first_report:
                    first_report = time.monotonic() - started
        finally:
            process.send_signal(signal.SIGINT)
            answer = process.communicate()[0]
        resolved = json.loads((output / "job.json").read_text())
        allocated = int(json.loads(answer)["plan"]["device_bytes"])
        return Run(lines[WARM_UP_STEPS:], resolved, first_report, allocated, peak)
