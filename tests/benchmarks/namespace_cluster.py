"""Two workers, `a` and `b`, in network namespaces of their own that one veth pair joins."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parent / "../testing"))
from observe import read_steps

ADDRESSES = {"a": "10.0.0.1", "b": "10.0.0.2"}
CONNECTION = [f"--server={ADDRESSES['a']}:7470", "--insecure"]
LINK = "veth0"
SCRAPE = (
    "from urllib.request import ProxyHandler, build_opener;"
    "print(build_opener(ProxyHandler({})).open('http://127.0.0.1:7471/metrics').read().decode())"
)


def call(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def namespace(node: str) -> str:
    return f"octet-{os.getpid()}-{node}"


def inside(node: str) -> list[str]:
    return ["ip", "netns", "exec", namespace(node)]


@contextmanager
def running(command: list[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@dataclass
class Job:
    status: dict[str, Any]
    steps: list[dict[str, Any]]
    series: list[str]
    # By the kernel's counter on node b's end of the link.
    sent_bytes: int

    def total(self, name: str, label: str = "") -> float:
        return sum(
            float(line.split()[-1])
            for line in self.series
            if line.startswith(f"octet_job_{name}{{") and label in line
        )

    def bottleneck(self) -> str:
        lines = [x for x in self.series if x.startswith("octet_job_bottleneck{") and x[-2:] == " 1"]
        return " ".join(re.findall(r'cause="(\w+)"', "".join(lines)))


@dataclass
class Cluster:
    programs: Path
    folder: Path
    workers: dict[str, int]
    jobs: int = 0

    def octet(self, *arguments: str | Path) -> str:
        return call(*inside("a"), self.programs / "octet", *arguments, *CONNECTION)

    def sent_bytes(self) -> int:
        link = json.loads(call("ip", "-n", namespace("b"), "-s", "-j", "link", "show", LINK))
        return int(link[0]["stats64"]["tx"]["bytes"])

    def rank_peaks(self) -> list[int]:
        """The most resident bytes so far of each rank that is running."""
        peaks = []
        for node in ADDRESSES:
            for pid in call("ip", "netns", "pids", namespace(node)).split():
                with suppress(OSError):
                    status = Path(f"/proc/{pid}/status").read_text()
                    if "octet-rank" in status:
                        peaks += [1024 * int(x) for x in re.findall(r"VmHWM:\s*(\d+)", status)]
        return peaks

    def train(self, spec: dict[str, Any], meanwhile: Callable[[], None] = lambda: None) -> Job:
        self.jobs += 1
        output = self.folder / f"job-{self.jobs}"
        path = output.with_suffix(".json")
        path.write_text(json.dumps({**spec, "output_dir": str(output)}))
        before = self.sent_bytes()
        job = self.octet("submit", path).strip()
        meanwhile()
        self.octet("wait", job)
        sent = self.sent_bytes() - before
        return Job(
            json.loads(self.octet("status", job, "--json")),
            read_steps(output),
            [x for x in call(*inside("a"), sys.executable, "-c", SCRAPE).splitlines() if job in x],
            sent,
        )


def make_network(stack: ExitStack, megabits: int) -> None:
    for node in ADDRESSES:
        call("ip", "netns", "add", namespace(node))
        stack.callback(call, "ip", "netns", "delete", namespace(node))
    pair = f"{LINK} type veth peer name {LINK} netns {namespace('b')}"
    call("ip", "-n", namespace("a"), "link", "add", *pair.split())
    for node, address in ADDRESSES.items():
        for line in (
            f"address add {address}/24 dev {LINK}",
            f"link set {LINK} up",
            "link set lo up",
        ):
            call("ip", "-n", namespace(node), *line.split())
        if megabits:
            # A larger bucket would fill while a rank computes, and so act as overlap itself.
            limit = f"dev {LINK} root tbf rate {megabits}mbit burst 16kb latency 400ms"
            call("tc", "-n", namespace(node), "qdisc", "add", *limit.split())


@contextmanager
def cluster(
    programs: Path, folder: Path, slots: int = 1, megabits: int = 0, fault: str = ""
) -> Iterator[Cluster]:
    """Each worker has `slots` ranks of one thread. `folder` is new, and gets the logs."""
    folder.mkdir()
    with ExitStack() as stack:
        make_network(stack, megabits)
        log = stack.enter_context((folder / "log").open("w"))
        environment = {
            **os.environ,
            "OCTET_CACHE": str(folder / "cache"),
            "OCTET_TEST_FAULT": fault,
        }

        def start(node: str, program: str, *flags: str) -> int:
            command = [*inside(node), str(programs / program), *flags]
            return stack.enter_context(
                running(command, env=environment, stdout=log, stderr=log)
            ).pid

        state = f"--state-dir={folder / 'state'}"
        start("a", "octet-server", f"--listen={ADDRESSES['a']}:7470", "--insecure", state)
        flags = [
            f"--interface={LINK}",
            f"--cpu-slots={slots}",
            f"--cpu-threads={slots}",
            "--no-gpus",
        ]
        workers = {
            node: start(node, "octet-worker", f"--name={node}", *CONNECTION, *flags)
            for node in ADDRESSES
        }
        deadline = time.monotonic() + 30
        while (folder / "log").read_text().count("connected") < len(workers):
            if time.monotonic() > deadline:
                raise RuntimeError(f"the workers did not connect:\n{(folder / 'log').read_text()}")
            time.sleep(0.1)
        yield Cluster(programs, folder, workers)
