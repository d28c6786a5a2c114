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
    # What the engine allocated, if the job ran to its end, and NVML's peak with CUDA's own share.
    allocated_bytes: int | None
    peak_bytes: int
    # Of the last step: copies to and from the host that computation did not hide.
    offload_share: float

    def memory(self) -> str:
        own = f" ({self.allocated_bytes / 2**30:.2f} allocated)" if self.allocated_bytes else ""
        waits = f", {self.offload_share:.1%} waiting for offload" if self.offload_share else ""
        return f"{self.peak_bytes / 2**30:.2f} GiB{own}{waits}"

    def per_second(self, field: str) -> float:
        return self.total(field) / self.total("seconds")

    def total(self, field: str) -> float:
        return float(sum(step[field] for step in self.steps))

    def start_up_seconds(self) -> float:
        """Counts whatever the first step takes beyond a usual one as part of starting."""
        return self.seconds_to_first_report - self.total("seconds") / len(self.steps)


def timed_run(octet: Path, spec: dict[str, Any], steps: int, warm_up: int = WARM_UP_STEPS) -> Run:
    """Interrupts a job on real data after the timed steps, so that it exports nothing."""
    runs_to_end = spec["data"].get("synthetic", False)
    with tempfile.TemporaryDirectory() as folder:
        job, output, log = (Path(folder) / name for name in ["job.json", "out", "log"])
        training = spec["training"] | {"steps": warm_up + steps if runs_to_end else 1000}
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
            while len(lines) < warm_up + steps:
                time.sleep(0.02)
                peak = max(peak, meter.used())
                has_ended = process.poll() is not None
                lines = read_steps(output)
                if has_ended and len(lines) < warm_up + steps:
                    sys.exit(f"octet run ended early:\n{log.read_text()}")
                if lines and not first_report:
                    first_report = time.monotonic() - started
            answer = process.communicate()[0] if runs_to_end else None
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()
        resolved = json.loads((output / "job.json").read_text())
        allocated, offload_share = None, 0.0
        if answer:
            ended = json.loads(answer)
            allocated = int(ended["plan"]["device_bytes"])
            offload_share = ended["last_step"]["phase_seconds"]["offload"] / lines[-1]["seconds"]
        return Run(lines[warm_up:], resolved, first_report, allocated, peak, offload_share)
