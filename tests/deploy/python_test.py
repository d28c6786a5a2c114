"""The package in client/python, installed by pip, against a real server."""

import shutil
import unittest
from unittest import mock

from python_rig import BUILD_MODULES, PackageCase, install
from rig import ROOT, free_port, read_steps, require


class Python(PackageCase):
    def spec(self, **training):
        model = {"path": ROOT / "examples/tiny-llama", "from_scratch": True, "tokenizer": "bytes"}
        return {
            "output_dir": self.scratch / "run",
            "model": model,
            "data": {"train": ROOT / "README.md", "seq_len": 32, "eval": None},
            "training": {"batch_samples": 2, "micro_batch_tokens": "auto"} | training,
            # As PyYAML reads 3e-3.
            "optimizer": {"learning_rate": "3e-3"},
        }

    def test_a_git_url_installs_the_same_files(self):
        for path in ("client/python", "proto"):
            shutil.copytree(ROOT / path, self.scratch / "repository" / path)
        shutil.copy(ROOT / "CMakeLists.txt", self.scratch / "repository")
        git = ["git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test"]
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            self.call(*git, *command)
        install(f"git+file://{self.scratch}/repository#subdirectory=client/python", self.scratch)
        for name in ("py.typed", "client.py", "v1/job_pb2.pyi", "v1/job_service_pb2_grpc.py"):
            own, other = (folder / "octet" / name for folder in (self.site, self.scratch))
            self.assertEqual(own.read_text(), other.read_text())

    def test_a_job_is_watched_to_its_end_and_a_failure_is_raised(self):
        self.start_cluster()
        client = self.connect()
        job = client.submit(self.spec(steps=3))
        steps = [(step.step, step.loss) for step in job.watch()]
        lines = read_steps(self.scratch / "run")
        self.assertEqual(steps, [(number, lines[number - 1]["loss"]) for number in (1, 2, 3)])
        self.assertEqual([step.step for step in job.watch(after_step=2)], [3])
        self.assertEqual(client.job(job.id).wait().state, self.states.JOB_STATE_SUCCEEDED)
        with self.assertRaisesRegex(self.octet.JobFailed, "differs in training.steps") as failure:
            client.submit(self.spec(steps=4)).wait()
        self.assertFalse(failure.exception.job.retryable)

    def test_a_watch_outlasts_the_server_and_ends_after_a_cancel(self):
        address = f"127.0.0.1:{free_port()}"
        server = self.start_server(address)
        self.start("octet-worker", "--server", address, "--no-gpus", "--cpu-threads", 1)
        client = self.connect(address)
        job = client.submit(self.spec(steps=1_000_000))
        seen, cancel_at = [], None
        for step in job.watch():
            seen.append(step.step)
            if step.step == 2:
                server.kill()
                server.wait()
                self.start_server(address)
                cancel_at = len(read_steps(self.scratch / "run")) + 2
            if cancel_at and step.step >= cancel_at:
                job.cancel()
        self.assertEqual(seen, sorted(set(seen)))
        self.assertGreaterEqual(seen[-1], cancel_at)
        self.assertEqual(job.wait().state, self.states.JOB_STATE_CANCELLED)
        self.assertRaises(self.octet.JobCancelled, client.job(job.id).wait)

    def test_refusals_are_exceptions_that_name_their_cause(self):
        address = f"127.0.0.1:{free_port()}"
        self.assertRaises(self.octet.Unavailable, self.connect(address).job("a").status)
        token, key, certificate = (self.scratch / name for name in ("token", "key", "certificate"))
        token.write_text("sesame\n")
        (self.scratch / "worker-token").write_text("other\n")
        self.call(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
        )
        self.start_server(
            *(address, "--token-file", token, "--worker-token-file", self.scratch / "worker-token"),
            *("--tls-cert", certificate, "--tls-key", key),
        )
        stranger = self.connect(address, token="wrong", tls_ca=certificate)
        self.assertRaises(self.octet.PermissionDenied, stranger.submit, self.spec())
        self.environment["OCTET_TOKEN"] = "sesame"
        client = self.connect(address, tls_ca=certificate)
        self.assertRaises(self.octet.NotFound, client.job("a").wait)
        for field, value in [("stepz", 1), ("steps", "many"), ("steps", 0)]:
            with self.assertRaisesRegex(self.octet.InvalidArgument, field):
                client.submit(self.spec(**{field: value}))
        queued = client.submit(self.spec(epochs=0.5) | {"labels": {"try": 7, "team": None}})
        self.assertEqual(dict(queued.status().spec.labels), {"try": "7"})
        self.assertEqual(queued.status().spec.training.fractional_epochs, 0.5)
        self.assertRaises(self.octet.AlreadyExists, client.submit, self.spec(steps=1))
        self.assertRaises(self.octet.Timeout, queued.wait, timeout=0.1)

    def test_a_token_is_not_sent_in_the_clear_to_another_machine(self):
        with mock.patch("grpc.insecure_channel") as open_channel:
            with self.assertRaisesRegex(self.octet.InvalidArgument, "needs tls_ca"):
                self.connect("head.invalid:7470", token="sesame")
        open_channel.assert_not_called()


if __name__ == "__main__":
    require(tools=["git", "openssl"], modules=BUILD_MODULES)
    unittest.main()
