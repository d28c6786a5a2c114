#!/usr/bin/env python3
"""Runs deploy/slurm/octet.sbatch under a Slurm of its own, with two nodes on this machine.

Needs root, and Debian's slurmctld, slurmd, slurm-client and munge. Takes about two minutes.
"""

import socket
import unittest

from rig import BRIEF, QUICKSTART, ROOT, Case, free_port, overrides, read_steps, require

CONFIG = """
ClusterName=octet
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/saved
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
SlurmdParameters=config_overrides
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=1
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=1
PartitionName=all Nodes=n1,n2 Default=YES State=UP
"""
STEPS = 600


class Slurm(Case):
    def setUp(self):
        super().setUp()
        config = self.scratch / "slurm.conf"
        host = socket.gethostname().split(".")[0]
        ports = [free_port() for _ in range(3)]
        config.write_text(CONFIG.format(host=host, ports=ports, folder=self.scratch))
        self.environment |= {"SLURM_CONF": str(config), "OCTET_WORKER_FLAGS": "--cpu-threads 1"}
        self.call("mungekey", "--create", "--keyfile", self.scratch / "munge.key")
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        flags = [f"--{flag}={self.scratch}/munge.{name}" for flag, name in files.items()]
        self.scratch.chmod(0o755)
        self.start("munged", "--foreground", *flags)
        self.eventually((self.scratch / "munge.socket").exists, "munged")
        self.start("slurmctld", "-D")
        for node in ("n1", "n2"):
            self.start("slurmd", "-D", "-N", node)
        self.eventually(lambda: self.call("sinfo", "-ho", "%D %T") == "2 idle\n", "Slurm's nodes")
        self.run_folder = self.scratch / "run"

    def sbatch(self, fields=None):
        # No save is due, so a job resumes only if it saves when it is stopped.
        fields = BRIEF | {"output_dir": self.run_folder, "training.steps": STEPS} | (fields or {})
        job = self.call(
            *("sbatch", "--parsable", "--nodes", 2, "--output", "job.log"),
            *(ROOT / "deploy/slurm/octet.sbatch", QUICKSTART),
            *overrides(fields | {"checkpoint.every_steps": 10_000}),
        ).strip()
        self.addCleanup(self.call, "scancel", job)
        return job

    def await_end(self, job):
        def ended():
            state = self.call("squeue", "--states=all", "-ho", "%T", "--jobs", job).strip()
            return state if state in ("COMPLETED", "FAILED", "CANCELLED") else None

        return self.eventually(ended, f"the end of job {job}", seconds=300)

    def await_steps(self):
        self.eventually(lambda: len(read_steps(self.run_folder)) >= 10, "ten steps")
        return read_steps(self.run_folder)

    def expect_resumed(self, job, before):
        self.assertEqual(self.await_end(job), "COMPLETED", (self.scratch / "job.log").read_text())
        lines = read_steps(self.run_folder)
        self.assertEqual([line["step"] for line in lines], list(range(1, STEPS + 1)))
        # A step that was trained again would have taken another time.
        self.assertEqual(lines[: len(before)], before)
        self.assertTrue((self.run_folder / "model/model.safetensors").exists())

    def test_a_cancelled_job_resumes(self):
        job = self.sbatch()
        before = self.await_steps()
        self.call("scancel", job)
        self.assertEqual(self.await_end(job), "CANCELLED")
        self.assertLess(len(read_steps(self.run_folder)), STEPS)
        self.expect_resumed(self.sbatch(), before)

    def test_a_job_that_is_warned_of_its_time_limit_is_queued_again(self):
        job = self.sbatch()
        before = self.await_steps()
        self.call("scancel", "--batch", "--signal=USR1", job)
        self.expect_resumed(job, before)
        self.assertIn("Restarts=1", self.call("scontrol", "show", "job", job))

    def test_a_job_that_fails_says_why(self):
        self.assertEqual(self.await_end(self.sbatch({"data.train": "[/missing.txt]"})), "FAILED")
        self.assertIn("/missing.txt", (self.scratch / "job.log").read_text())


if __name__ == "__main__":
    require(tools=["munged", "sbatch", "slurmctld", "slurmd"])
    unittest.main()
