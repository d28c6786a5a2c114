"""The event files, by TensorBoard's own reader."""

import os
import struct
import unittest

from rig import Case, read_steps, require


def as_float32(number):
    return struct.unpack("f", struct.pack("f", number))[0]


class EventFiles(Case):
    def reader(self):
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        return EventAccumulator(str(self.scratch / "run/tensorboard"), {"scalars": 0})

    def train_until(self, step):
        """The job is too long to finish, so it is always stopped. Returns its last step."""
        fields = {"training.steps": 1_000_000, "eval.every_steps": 10, "checkpoint.every_steps": 7}
        job = self.submit(fields)
        self.eventually(lambda: len(read_steps(self.scratch / "run")) >= step, f"step {step}")
        self.call("octet", "cancel", job)
        return read_steps(self.scratch / "run")[-1]["step"]

    def expect_the_metrics(self, reader, steps):
        lines = read_steps(self.scratch / "run")
        self.assertEqual([line["step"] for line in lines], list(range(1, steps + 1)))
        reader.Reload()
        tags = {"train/loss": "loss", "train/grad_norm": "grad_norm", "eval/loss": "eval_loss"}
        for tag, key in tags.items():
            self.assertEqual(
                [(event.step, event.value) for event in reader.Scalars(tag)],
                [(line["step"], as_float32(line[key])) for line in lines if key in line],
            )

    def test_each_step_is_read_once_after_a_restart(self):
        self.start_cluster()
        steps = self.train_until(17)
        open_tensorboard = self.reader().Reload()
        (first_file,) = (self.scratch / "run/tensorboard").iterdir()
        first_events = first_file.read_bytes()
        superseded = os.open(first_file, os.O_WRONLY | os.O_APPEND)
        self.addCleanup(os.close, superseded)

        steps = self.train_until(steps + 17)
        os.write(superseded, first_events)
        self.expect_the_metrics(self.reader(), steps)
        self.expect_the_metrics(open_tensorboard, steps)


if __name__ == "__main__":
    require(modules=["tensorboard"])
    unittest.main()
