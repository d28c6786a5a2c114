"""Times how soon the quickstart trains again after a fault, with every setting at its default.

python3 tests/benchmarks/recovery.py
"""

import os
import signal
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "fault"))
from real_cluster import Cluster, read_steps, signal_child, until

ROUNDS = 3
SERVER_OUTAGE_SECONDS = 5


def await_steps(cluster, job_id, attempt):
    def trains(job):
        is_running = job["attempt"] == attempt and job["state"] == "RUNNING"
        return is_running and job["step"] > job["plan"]["resumed_step"]

    return cluster.await_job(job_id, trains, "a step")


def kill_rank(cluster):
    [(rank, name)] = cluster.ranks().items()
    signal_child(cluster.workers[name].pid, rank, signal.SIGKILL)


def freeze_worker(cluster):
    [(rank, name)] = cluster.ranks().items()
    cluster.workers[name].send_signal(signal.SIGSTOP)
    signal_child(cluster.workers[name].pid, rank, signal.SIGSTOP)


def kill_server(cluster, job_id):
    def count():
        return len(read_steps(cluster.folder / "job"))

    cluster.kill_server()
    before = count()
    time.sleep(SERVER_OUTAGE_SECONDS)
    after = count()
    cluster.start_server()
    job = cluster.await_job(job_id, lambda job: job["step"] > after, "the missed reports")
    lost = job["totals"]["steps"] - job["step"]
    print(
        f"killed server: {after - before} steps in the {SERVER_OUTAGE_SECONDS} s without it; "
        f"{abs(lost)} repeated or unreported, {job['restarts']} restarts"
    )
    return after > before and lost == 0 and job["attempt"] == 1


def trial(measure):
    with Cluster(threads=len(os.sched_getaffinity(0))) as cluster:
        cluster.start_workers("ab")
        job_id = cluster.submit("job", {"training.steps": 100_000})
        until(lambda: len(read_steps(cluster.folder / "job")) >= 10, "ten steps")
        return measure(cluster, job_id)


def time_recovery(name, strike, target):
    def measure(cluster, job_id):
        start = time.monotonic()
        strike(cluster)
        await_steps(cluster, job_id, attempt=2)
        return time.monotonic() - start

    times = [trial(measure) for _ in range(ROUNDS)]
    print(f"{name}: {', '.join(f'{seconds:.1f}' for seconds in times)} s; the target is {target} s")
    return max(times) < target


if __name__ == "__main__":
    met = [
        time_recovery("killed rank", kill_rank, target=5),
        time_recovery("frozen worker", freeze_worker, target=20),
        trial(kill_server),
    ]
    sys.exit(0 if all(met) else 1)
