"""Strikes a real cluster at random while it trains, and holds each job to an undisturbed run.

    python3 tests/fault/strikes.py --strikes 100 --seed 1

The seed draws the kinds, targets, lengths and moments of the strikes. Just where they land also
depends on the machine's timing.
"""

import argparse
import collections
import contextlib
import os
import random
import re
import shutil
import signal
import sys
import threading
import time

import isolation
from real_cluster import Cluster, read_steps, signal_child, until

WORKERS = ["a", "b", "c"]
INTERVAL = 10
COMMON = {
    "training.batch_samples": 4,
    "data.seq_len": 32,
    "checkpoint.every_steps": INTERVAL,
    "eval.max_tokens": 256,
    "resources.max_restarts": 1000,
    "resources.hang_timeout_seconds": 6,
}
VARIANTS = [
    {"resources.ranks": 2, "sharding.strategy": "full_shard", "precision.compute": "fp8"}
    # Here a cut between ranks breaks a collective, where elsewhere it is a hang.
    | {"resources.collective_timeout_seconds": 4},
    {"resources.ranks": 1, "precision.compute": "fp32"},
    {"resources.ranks": 2, "sharding.strategy": "shard_optimizer", "precision.compute": "bf16"},
    {"resources.ranks": 2, "sharding.tensor": 2, "precision.compute": "fp8"}
    | {"resources.collective_timeout_seconds": 4},
    {"resources.ranks": 2, "sharding.pipeline": 2, "precision.compute": "bf16"},
]
KINDS = [
    "kill rank",
    "kill worker",
    "kill server",
    "partition",
    "stop rank",
    "stop worker",
    "stop server",
]
# These need namespaces. The disks are the jobs' and the server's.
ISOLATED_KINDS = ["cut ranks", "fill runs", "fill state"]


class Rollbacks(threading.Thread):
    """Sees from the output folder how many steps each new attempt has to repeat."""

    def __init__(self, folder):
        super().__init__(daemon=True)
        self.folder, self.longest, self.ended = folder, 0, threading.Event()

    def run(self):
        before = 0
        while not self.ended.wait(0.005):
            with contextlib.suppress(FileNotFoundError):
                steps = (self.folder / "metrics.jsonl").read_bytes().count(b"\n")
                if steps < before:
                    saved = [int(path.name[5:]) for path in self.folder.glob("checkpoints/step-*")]
                    resumed = max([0] + [step for step in saved if step <= steps])
                    self.longest = max(self.longest, before - resumed)
                before = steps


class Striker:
    def __init__(self, seed, kinds=KINDS, longest_outage=12):
        self.cluster, self.dice, self.longest_outage = None, random.Random(seed), longest_outage
        self.counts = collections.Counter()
        self._kinds, self._deck = kinds, []
        # For each part that is out of order: when to mend it, and how.
        self._outages = {}
        self._known_ranks = set()
        self._drafts = set()

    def mend(self):
        """Returns whether all is whole again."""
        for part, (due, undo) in list(self._outages.items()):
            if time.monotonic() >= due:
                del self._outages[part]
                undo()
        return not self._outages

    def strike(self, folder):
        """Tries the next strike of the deck. Returns False once the job has finished."""
        if not self._deck:
            self._deck = self.dice.sample(self._kinds, len(self._kinds))
        aim = self.dice.choice(["start-up", "start-up", "save", "step"])
        delay, place = self.dice.random(), self.dice.random()
        length = self.dice.uniform(0.1, self.dice.choice([1.5, self.longest_outage]))
        moment = until(lambda: self._reach(aim, folder), aim)
        if moment == "end":
            return False
        time.sleep(delay * {"start-up": 0.1, "save": 0.01, "step": 0.3}[moment])
        ranks = self.cluster.ranks()
        self._known_ranks |= ranks.keys()
        if not ranks:
            return True
        rank, name = sorted(ranks.items(), key=lambda entry: entry[1])[int(place * len(ranks))]
        kind = self._deck[-1]
        parts = {"rank": rank, "worker": name, "server": "server", "partition": (name,)}
        part = parts.get(kind.split()[-1], kind)
        if part in self._outages:
            return True
        self._outages[part] = (time.monotonic() + length, self._hit(self._deck.pop(), rank, name))
        self.counts.update([kind, moment, "all"])
        print(f"  {self.counts['all']}: {kind} ({name}, {length:.1f} s) at a {moment}", flush=True)
        return True

    def _reach(self, aim, folder):
        """The moment, if it has come. A step stands in for a start-up that does not."""
        self.mend()
        if (folder / "model").exists():
            return "end"
        if aim == "save":
            with contextlib.suppress(OSError):
                drafts = set(folder.glob(".claims/*/*/step-*"))
                before, self._drafts = self._drafts, drafts
                return "save" if drafts - before else None
            return None
        if aim == "start-up" and self.cluster.ranks().keys() - self._known_ranks:
            return "start-up"
        before = len(read_steps(folder))
        time.sleep(0.05)
        if len(read_steps(folder)) <= before:
            return None
        return "step"

    def _hit(self, kind, rank, name):
        """Returns what mends it."""
        cluster, worker = self.cluster, self.cluster.workers[name]
        if kind.endswith("rank"):
            signal_child(worker.pid, rank, signal.SIGKILL if "kill" in kind else signal.SIGSTOP)
            return lambda: signal_child(worker.pid, rank, signal.SIGCONT)
        if kind == "kill worker":
            cluster.kill_worker(name)
            return lambda: cluster.start_worker(name)
        if kind == "kill server":
            cluster.kill_server()
            return cluster.start_server
        if kind == "partition":
            cluster.links[name].cut()
            return cluster.links[name].heal
        if kind == "cut ranks":
            return cluster.cut_ranks()
        if kind.startswith("fill"):
            disk = cluster.disks[kind.split()[-1]]
            disk.fill()
            return disk.free
        process = worker if kind == "stop worker" else cluster.server
        process.send_signal(signal.SIGSTOP)
        return lambda: process.send_signal(signal.SIGCONT)


def finish(cluster, job_id):
    return cluster.await_job(job_id, lambda job: job["state"] == "SUCCEEDED", "the job's end")


def check(cluster, job, folder, reference, rollback):
    def weights(output):
        return (output / "model/model.safetensors").read_bytes()

    def losses(output):
        return [(step["step"], step["loss"]) for step in read_steps(output)]

    steps = len(read_steps(reference))
    assert [step for step, _ in losses(folder)] == list(range(1, steps + 1)), "steps are not once"
    assert weights(folder) == weights(reference), "the weights differ from an undisturbed run's"
    assert losses(folder) == losses(reference), "the losses differ from an undisturbed run's"
    # A rank that is killed while the disk is full also loses the steps that it could not save.
    failed_saves = set(
        re.findall(r"step (\d+) was not saved", cluster.octet_text("logs", job["id"]))
    )
    most = INTERVAL * (2 + len(failed_saves))
    assert rollback <= most, f"a recovery repeated {rollback} steps"
    assert job["totals"]["steps"] <= steps + most * (job["attempt"] - 1), job["totals"]
    until(lambda: not cluster.strays(), "the last process of the job to end")


def run(striker, strikes, steps, variants=VARIANTS, fault=""):
    """Returns how many strikes there were of each kind and at each moment."""
    disks = ["runs", "state"] if isolation.ISOLATED else []
    with Cluster(["--worker-grace", "2"], 1, {"OCTET_TEST_FAULT": fault}, disks) as cluster:
        cluster.start_workers(WORKERS)
        striker.cluster = cluster
        number = longest = 0
        while striker.counts["all"] < strikes:
            settings = COMMON | variants[number % len(variants)] | {"training.steps": steps}
            reference = cluster.folder / f"calm-{number % len(variants)}"
            if not reference.exists():
                finish(cluster, cluster.submit(reference.name, settings))
            folder = cluster.folder / f"runs/struck-{number}"
            rollbacks = Rollbacks(folder)
            rollbacks.start()
            job_id = cluster.submit(folder, settings)
            while striker.counts["all"] < strikes and striker.strike(folder):
                pass
            until(striker.mend, "the outages to end")
            job = finish(cluster, job_id)
            rollbacks.ended.set()
            rollbacks.join()
            check(cluster, job, folder, reference, rollbacks.longest)
            print(f"job {number}: {job['attempt']} attempts, longest rollback {rollbacks.longest}")
            striker.counts.update({"jobs": 1, "restarts": job["restarts"]})
            longest = max(longest, rollbacks.longest)
            for name in WORKERS:
                cluster.octet("undrain", name)
            shutil.rmtree(folder)
            number += 1
        return dict(striker.counts) | {"longest rollback": longest}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--strikes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--steps", type=int, default=200, help="fewer puts more strikes near the end"
    )
    parser.add_argument("--variants", type=int, nargs="+", help="by their places in VARIANTS")
    options = parser.parse_args()
    variants = [VARIANTS[index] for index in options.variants or range(len(VARIANTS))]
    fault = os.environ.get("OCTET_TEST_FAULT", "")
    isolation.isolate()
    if not isolation.ISOLATED:
        sys.exit(isolation.NEEDS)
    striker = Striker(options.seed, KINDS + ISOLATED_KINDS)
    print(run(striker, options.strikes, options.steps, variants, fault))
