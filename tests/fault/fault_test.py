"""What real jobs live through."""

import os
import signal
import socket
import unittest
from pathlib import Path

import isolation
import strikes
from real_cluster import Cluster, read_steps, until

FAKETIME = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
# It outlasts any test, and its schedule does not depend on where a test ends it.
ENDLESS = {
    "training.steps": 1_000_000,
    "training.batch_samples": 4,
    "data.seq_len": 32,
    "optimizer.schedule": "constant",
    "optimizer.learning_rate": 1e-4,
    "precision.compute": "fp32",
    "checkpoint.every_steps": 10,
    "eval.max_tokens": 256,
}


class Strikes(unittest.TestCase):
    def test_one_of_each_kind_changes_no_bit(self):
        striker = strikes.Striker(seed=1, longest_outage=1.5)
        counts = strikes.run(striker, len(strikes.KINDS), 50, strikes.VARIANTS[2:])
        self.assertLessEqual(set(strikes.KINDS), counts.keys())


@unittest.skipUnless(isolation.ISOLATED, isolation.NEEDS)
class DiskAndLinkStrikes(unittest.TestCase):
    def test_two_of_each_kind_change_no_bit(self):
        striker = strikes.Striker(seed=1, kinds=strikes.ISOLATED_KINDS, longest_outage=1.5)
        counts = strikes.run(striker, 6, 50, strikes.VARIANTS[2:])
        self.assertLessEqual(set(strikes.ISOLATED_KINDS), counts.keys())


class PlantedBug(unittest.TestCase):
    def test_a_resume_that_forgets_the_moments_is_caught(self):
        class Killer(strikes.Striker):
            """Spares the job until it has something to resume from."""

            def strike(self, folder):
                until(lambda: any(folder.glob("checkpoints/step-*")), "a checkpoint")
                return super().strike(folder)

        with self.assertRaisesRegex(AssertionError, "the weights differ"):
            killer = Killer(seed=1, kinds=["kill rank"], longest_outage=0.1)
            strikes.run(killer, 2, 80, strikes.VARIANTS[1:2], fault="forget_moments")


class Scenario(unittest.TestCase):
    GRACE, DISKS = 1, ()

    def setUp(self):
        flags = ["--worker-grace", str(self.GRACE)]
        self.cluster = self.enterContext(Cluster(flags, disks=self.DISKS))
        # unittest tells the context of no failure. CTest shows the output only after one.
        self.addCleanup(self.cluster.print_logs)

    def trains_on(self, job_id, nodes):
        """Returns the job once it has made a few steps on just those nodes."""

        def is_there(job):
            placed = "".join(placement["node"] for placement in job.get("placements", []))
            resumed = job.get("plan", {}).get("resumed_step", 0)
            return job["state"] == "RUNNING" and placed == nodes and job["step"] > resumed + 3

        return self.cluster.await_job(job_id, is_there, f"steps on {nodes}")

    def assert_undisturbed(self, job_id, tolerance, settings=None):
        """Ends the job, and compares each of its steps with those of a new one."""
        self.cluster.octet("cancel", job_id)
        steps = read_steps(self.cluster.folder / "job")
        calm = self.cluster.submit("calm", ENDLESS | (settings or {}))
        self.cluster.await_job(calm, lambda job: job["step"] >= len(steps), "the reference")
        self.assertEqual([step["step"] for step in steps], list(range(1, len(steps) + 1)))
        pairs = zip(steps, read_steps(self.cluster.folder / "calm"), strict=False)
        worst = max(abs(step["loss"] - other["loss"]) for step, other in pairs)
        print(f"{len(steps)} steps; the losses differ by at most {worst:.1e}")
        self.assertLessEqual(worst, tolerance)


class Resizing(Scenario):
    def test_a_job_shrinks_from_four_ranks_to_three_and_grows_back(self):
        self.cluster.start_workers("abcd")
        four = {"resources.ranks": 4, "sharding.strategy": "full_shard"}
        job_id = self.cluster.submit("job", ENDLESS | four | {"resources.min_ranks": 3})
        self.trains_on(job_id, "abcd")
        self.cluster.octet("checkpoint", job_id)
        self.cluster.kill_worker("b")
        self.assertGreater(self.trains_on(job_id, "acd")["plan"]["resumed_step"], 0)
        self.cluster.start_worker("b")
        self.assertEqual(self.trains_on(job_id, "abcd")["restarts"], 1)
        self.assert_undisturbed(job_id, 1e-5, four)

    def test_a_job_that_is_killed_under_one_split_resumes_under_another(self):
        self.cluster.start_workers("abcd")
        four = {"resources.ranks": 4, "sharding.tensor": 2, "sharding.pipeline": 2}
        job_id = self.cluster.submit("job", ENDLESS | four)
        self.trains_on(job_id, "abcd")
        self.cluster.octet("checkpoint", job_id)
        self.cluster.kill_worker("b")
        self.cluster.octet("cancel", job_id)
        self.cluster.await_job(job_id, lambda job: job["state"] == "CANCELLED", "the job's end")
        job_id = self.cluster.submit("job", ENDLESS | {"resources.ranks": 2, "sharding.tensor": 2})
        self.assertGreater(self.trains_on(job_id, "ac")["plan"]["resumed_step"], 0)
        self.assert_undisturbed(job_id, 1e-5, {"resources.ranks": 1})


class Preemption(Scenario):
    def test_a_preempted_job_repeats_no_step(self):
        self.cluster.start_workers("ab")
        two = {"resources.ranks": 2, "checkpoint.every_steps": 1000}
        job_id = self.cluster.submit("job", ENDLESS | two)
        self.trains_on(job_id, "ab")
        urgent = self.cluster.submit("urgent", ENDLESS | {"resources.priority": 1})
        self.trains_on(urgent, "a")
        self.assertIn(f"preempted by job {urgent}", self.cluster.octet("status", job_id)["reason"])
        self.cluster.octet("cancel", urgent)
        job = self.trains_on(job_id, "ab")
        self.assertEqual((job["restarts"], job["totals"]["steps"]), (0, job["step"]))
        self.assert_undisturbed(job_id, 0, two)


class CutOffWorker(Scenario):
    def test_cannot_damage_its_successors_output(self):
        self.cluster.start_workers("ab")
        job_id = self.cluster.submit("job", ENDLESS)
        self.trains_on(job_id, "a")
        self.cluster.links["a"].cut()
        self.trains_on(job_id, "b")
        until(lambda: "a" not in self.cluster.ranks().values(), "the cut-off rank to give up")
        log = self.cluster.folder / "a.log"
        until(lambda: "claimed by a later attempt" in log.read_text(), "its last words")
        self.cluster.links["a"].heal()
        self.cluster.octet("drain", "a")
        self.assertEqual(self.cluster.octet("drain", "b")["requeued_job_ids"], [])
        self.trains_on(job_id, "b")
        self.cluster.start_workers("c")
        self.trains_on(job_id, "c")
        moved = self.cluster.octet("drain", "c", "--requeue")
        self.assertEqual(moved["requeued_job_ids"], [job_id])
        self.cluster.octet("undrain", "b")
        self.trains_on(job_id, "b")
        self.assert_undisturbed(job_id, 0)


class Control(Scenario):
    def test_pausing_and_stopping_a_worker_lose_no_step_and_spend_no_restart(self):
        self.cluster.start_workers("ab")
        settings = {"checkpoint.every_steps": 100_000, "resources.max_restarts": 0}
        job_id = self.cluster.submit("job", ENDLESS | settings)
        self.trains_on(job_id, "a")
        saved = self.cluster.octet("checkpoint", job_id)["checkpoint"]
        self.assertTrue((self.cluster.folder / f"job/checkpoints/step-{saved['step']}").is_dir())

        paused = self.cluster.octet("pause", job_id)
        self.assertEqual(
            (paused["state"], paused["checkpoint"]["step"]), ("PAUSED", paused["step"])
        )
        self.assertEqual(self.cluster.ranks(), {})
        self.cluster.kill_server()
        self.cluster.start_server()
        until(lambda: all(node["up"] for node in self.cluster.nodes()), "the workers")
        self.assertEqual(self.cluster.octet("status", job_id)["state"], "PAUSED")
        self.cluster.octet("resume", job_id)
        self.trains_on(job_id, "a")

        self.cluster.workers["a"].send_signal(signal.SIGTERM)
        self.assertEqual(self.cluster.workers["a"].wait(), 0)
        job = self.trains_on(job_id, "b")
        self.assertEqual((job["attempt"], job["totals"]["steps"]), (3, job["step"]))
        self.assert_undisturbed(job_id, 0)


class Shutdown(Scenario):
    def test_workers_save_and_end_also_without_their_server(self):
        self.cluster.start_workers("ab")
        two = {"resources.ranks": 2, "checkpoint.every_steps": 100_000}
        self.trains_on(self.cluster.submit("job", ENDLESS | two), "ab")
        self.cluster.kill_server()
        self.cluster.workers["b"].send_signal(signal.SIGTERM)
        until(lambda: self.cluster.workers["b"].poll() == 0, "the worker to end")
        folder = self.cluster.folder / "job"
        self.assertTrue((folder / f"checkpoints/step-{len(read_steps(folder))}").is_dir())


@unittest.skipUnless(isolation.ISOLATED, isolation.NEEDS)
class UnreachableWorker(Scenario):
    def test_a_job_moves_to_workers_that_reach_each_other(self):
        self.cluster.start_workers("abc")
        # Of two ranks, Gloo has the one with the lower address listen.
        self.addCleanup(self.cluster.cut_ranks("a"))
        two = {"resources.ranks": 2, "resources.collective_timeout_seconds": 5}
        self.trains_on(self.cluster.submit("job", ENDLESS | two), "bc")


class Namesake(Scenario):
    GRACE = 600

    def test_takes_no_job_from_a_worker_that_stalls(self):
        self.cluster.start_workers("a")
        job_id = self.cluster.submit("job", ENDLESS)
        self.trains_on(job_id, "a")
        self.cluster.links["a"].cut()
        until(lambda: not self.cluster.nodes()[0]["up"], "the worker to count as down")
        self.cluster.start_worker("twin", "a")
        log = self.cluster.folder / "twin.log"
        until(lambda: "another worker named a" in log.read_text(), "its refusal")
        self.cluster.links["a"].heal()
        until(lambda: self.cluster.nodes()[0]["up"], "the worker to return")
        self.assertEqual(self.trains_on(job_id, "a")["attempt"], 1)


@unittest.skipUnless(FAKETIME, "this needs libfaketime; see `scripts/setup faults`")
class ClockSetBack(Scenario):
    GRACE = 3

    def test_delays_no_recovery(self):
        offset = self.cluster.folder / "offset"
        offset.write_text("+0")
        faked = {"LD_PRELOAD": FAKETIME[0], "FAKETIME_TIMESTAMP_FILE": offset}
        faked |= {"FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        faked |= {"FAKETIME_FORCE_MONOTONIC_FIX": "0"}
        faked["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        self.cluster.kill_server()
        self.cluster.start_server(environment=faked)
        self.cluster.start_workers("ab")
        job_id = self.cluster.submit("job", ENDLESS)
        self.trains_on(job_id, "a")
        self.cluster.kill_worker("a")
        until(lambda: not self.cluster.nodes()[0]["up"], "the worker to count as down")
        offset.with_name("next").write_text("-1d")
        offset.with_name("next").replace(offset)
        self.trains_on(job_id, "b")


@unittest.skipUnless(isolation.ISOLATED, isolation.NEEDS)
class LateServer(Scenario):
    def test_is_reached_by_a_command_that_was_refused_at_first(self):
        def refusals():
            """TCP's count of connections that failed, which in this namespace are the command's."""
            lines = Path("/proc/net/snmp").read_text().splitlines()
            names, values = (line.split() for line in lines if line.startswith("Tcp:"))
            return int(values[names.index("AttemptFails")])

        address, before = self.cluster.address, refusals()
        self.cluster.kill_server()
        self.cluster.address = address
        command = self.cluster.start_octet("list")
        until(lambda: refusals() > before, "the command's first try")
        self.cluster.start_server(listen=address)
        errors = command.communicate()[1]
        self.assertEqual(command.returncode, 0, errors)


class IdleConnections(Scenario):
    def test_do_not_block_a_scrape(self):
        host, port = self.cluster.metrics_address.split(":")
        for number in range(150):
            idle = self.enterContext(socket.create_connection((host, int(port))))
            idle.sendall(b"GET /met" * (number % 2))
        self.assertIn("octet_server_info", self.cluster.scrape())


if __name__ == "__main__":
    isolation.isolate()
    unittest.main()
