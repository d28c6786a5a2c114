"""examples/orchestrator.py, with stubs that are generated as it says."""

import json
import sys
import unittest

from rig import ROOT, Case, read_steps, require


class Orchestrator(Case):
    def setUp(self):
        super().setUp()
        self.call(
            *(sys.executable, "-m", "grpc_tools.protoc", "-I", ROOT / "proto"),
            *("--python_out", ".", "--grpc_python_out", ".", *ROOT.glob("proto/octet/v1/*.proto")),
        )
        self.environment["PYTHONPATH"] = str(self.scratch)
        self.start_cluster()

    def orchestrate(self, steps, *flags):
        model = {"path": f"{ROOT}/examples/tiny-llama", "from_scratch": True, "tokenizer": "bytes"}
        spec = {
            "output_dir": f"{self.scratch}/run",
            "model": model,
            "data": {"train": [f"{ROOT}/README.md"], "seq_len": 32},
            "training": {"steps": steps, "batch_samples": 2},
            "optimizer": {"learning_rate": 3e-3},
        }
        (self.scratch / "job.json").write_text(json.dumps(spec))
        output = self.call(sys.executable, ROOT / "examples/orchestrator.py", "job.json", *flags)
        first, *steps, _ = output.splitlines()
        return json.loads(self.call("octet", "status", first.split()[1], "--json")), steps

    def test_it_follows_every_step_to_the_end(self):
        job, steps = self.orchestrate(3)
        self.assertEqual(job["state"], "SUCCEEDED")
        lines = read_steps(self.scratch / "run")
        self.assertEqual(steps, [f"step {n} loss {lines[n - 1]['loss']:.4f}" for n in (1, 2, 3)])

    def test_it_cancels_a_job_that_has_reached_its_target(self):
        job, steps = self.orchestrate(1_000_000, "--target-loss", 5)
        self.assertEqual(job["state"], "CANCELLED")
        self.assertLess(min(float(line.split()[-1]) for line in steps), 5)


if __name__ == "__main__":
    require(modules=["grpc_tools"])
    unittest.main()
