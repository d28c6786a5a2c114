#!/usr/bin/env python3
"""Measure the tables of docs/memory.md on this machine's GPU, which must be otherwise idle.

    memory.py --models FOLDER [--bin build/bin] limits adapters ranks formats activations disk bits

FOLDER has the config.json of qwen2.5-1.5b, phi-3-mini-128k, llama-3.1-8b, qwen3-30b-a3b and
gpt-oss-20b in folders of those names. Each job starts from scratch on random tokens. Its line gives
the speed after warm-up, NVML's peak, what `octet plan` foresaw, and how far that is from the run's
allocation plus the reserves.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_meters import DeviceMemory, outward_bytes_per_second, resident_peak

sys.path.append(str(Path(__file__).parent / "../testing"))
from observe import read_steps

GIB = 1 << 30
Settings = dict[str, Any]
STORAGE = ["precision.weights", "precision.gradients", "precision.moments"]
BF16 = {"precision.compute": "bf16"}
FP32_STATE = dict.fromkeys(STORAGE, "fp32")
BF16_STATE = dict.fromkeys(STORAGE, "bf16")
KEEP_ALL = {"memory.recompute": "none", "memory.offload.activations": "none"}
QWEN = {"data.seq_len": 2048, "training.batch_tokens": 65536, "training.micro_batch_tokens": 16384}
ONE_SHORT_SAMPLE = {"data.seq_len": 128, "training.batch_tokens": 128, "memory.recompute": "full"}


@dataclass
class Run:
    steps: list[dict[str, Any]]
    plan: dict[str, Any]
    peak: int
    log: str

    @property
    def speed(self) -> float:
        timed = self.steps[len(self.steps) // 2 :]
        return float(sum(step["tokens"] for step in timed) / sum(step["seconds"] for step in timed))


class Bench:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.meter = DeviceMemory()
        self.qwen = args.models.resolve() / "qwen2.5-1.5b"

    def command(self, verb: str, model: Path, settings: Settings, output: Path) -> list[Any]:
        job = self.scratch / "job.json"
        spec = {
            "output_dir": str(output),
            "model": {"path": str(model), "from_scratch": True},
            "data": {"synthetic": True},
            "resources": {"device": "cuda", "ranks": 1},
        }
        job.write_text(json.dumps(spec))
        changes = [f"--set={field}={value}" for field, value in settings.items()]
        return [self.args.bin / "octet", verb, job, "--json", *changes]

    def ask(self, verb: str, model: Path, settings: Settings, *flags: str) -> Any:
        command = self.command(verb, model, {"training.steps": 9} | settings, self.scratch / "none")
        answer = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
        if answer.returncode != 0:
            sys.exit(f"octet {verb} failed:\n{answer.stderr}")
        return json.loads(answer.stdout)

    def run(self, name: str, model: Path, settings: Settings, steps: int = 4) -> Run:
        """Prints the job's line, unless it has no name."""
        settings = settings | {"training.steps": steps}
        plan = self.ask("plan", model, settings) if name else {}
        output = Path(tempfile.mkdtemp(dir=self.scratch))
        peak = resident = 0
        started = time.monotonic()
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            command = self.command("run", model, settings, output)
            command.append(f"--test-ranks-per-gpu={settings.get('resources.ranks', 1)}")
            process = subprocess.Popen(command, stdout=out, stderr=err)
            while process.poll() is None:
                peak = max(peak, self.meter.used())
                resident = max(resident, resident_peak(process.pid))
                time.sleep(0.02)
            out.seek(0)
            err.seek(0)
            answer, log = out.read(), err.read()
        if process.returncode != 0:
            sys.exit(f"{name} failed:\n{log[-2000:]}")
        run = Run(read_steps(output), plan, peak, log)
        if not name:
            return run
        job = json.loads(answer)
        reserves = sum(p["count"] for p in plan["device_parts"] if p["name"].startswith("reserve"))
        allocated = job["plan"]["device_bytes"]
        spec = job["plan"]["spec"]
        offload = [key for key, value in spec["memory"]["offload"].items() if value == "host"]
        formats = [spec["precision"][key] for key in ["compute", "weights", "gradients", "moments"]]
        foreseen = plan["device_bytes"]
        print(
            f"{name}: {run.speed:,.0f} tokens/s",
            f"NVML {peak / GIB:.2f} GiB, planned {foreseen / GIB:.2f} "
            f"({foreseen / (allocated + reserves) - 1:+.1%})",
            f"{(peak - allocated) >> 20} MiB of reserves used",
            f"host {resident / GIB:.2f}, planned {plan['host_bytes'] / GIB:.2f}",
            f"{spec['training']['micro_batch_tokens']} tokens, {' '.join(formats)}",
            f"recompute {spec['memory']['recompute']} {plan['recomputed_layers']}, host {offload}",
            f"waits {job['last_step']['phase_seconds']['offload']:.2f} s a step",
            f"{time.monotonic() - started:.0f} s in all",
            sep="; ",
            flush=True,
        )
        return run

    def limits(self) -> None:
        phi = self.args.models.resolve() / "phi-3-mini-128k"
        job = BF16 | {"data.seq_len": 512, "training.batch_samples": 256}
        unlimited = self.run("Phi-3", phi, job, 2).speed
        for limits in [{"limit": "12GiB"}, {"limit": "12GiB", "host_limit": "32GiB"}]:
            settings = job | {f"memory.{key}": value for key, value in limits.items()}
            speed = self.run(f"Phi-3, {limits}", phi, settings, 2).speed
            print(f"  {speed / unlimited:.2f} of the unlimited speed")
        llama = self.args.models.resolve() / "llama-3.1-8b"
        self.run("Llama-3.1-8B", llama, {"data.seq_len": 8192, "training.batch_samples": 4}, 2)

    def adapters(self) -> None:
        job = {"adapter.rank": 16, "data.seq_len": 2048, "training.batch_tokens": 32768}
        for name in ["qwen3-30b-a3b", "gpt-oss-20b"]:
            self.run(f"{name}, LoRA", self.args.models.resolve() / name, job)

    def ranks(self) -> None:
        """Four ranks share the card, so each has a quarter of NVML's peak."""
        job = {
            "resources.ranks": 4,
            "memory.limit": "16GiB",
            "sharding.strategy": "full_shard",
            "data.seq_len": 2048,
            "training.batch_samples": 8,
            "training.micro_batch_tokens": 4096,
        }
        plan = self.ask("plan", self.qwen, job, "--gpu=h100-80gb")
        reserves = sum(p["count"] for p in plan["device_parts"] if p["name"].startswith("reserve"))
        peak = self.run("", self.qwen, job, 2).peak / 4
        print(
            f"four ranks: NVML {peak / GIB:.2f} GiB a rank, planned "
            f"{plan['device_bytes'] / GIB:.2f}, of which {reserves / GIB:.2f} are reserves"
        )

    def formats(self) -> None:
        config = json.loads((self.qwen / "config.json").read_text())
        width = config["hidden_size"]
        kv_width = width // config["num_attention_heads"] * config["num_key_value_heads"]
        layer_values = width * (2 * width + 2 * kv_width + 3 * config["intermediate_size"])
        shallow = self.scratch / "shallow"
        shallow.mkdir()
        (shallow / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
        for name, precision in {
            "BF16, FP32 state": BF16 | FP32_STATE,
            "FP16, FP32 state": {"precision.compute": "fp16"} | FP32_STATE,
            "FP8, FP32 state": {"precision.compute": "fp8"} | FP32_STATE,
            "BF16, BF16 state": BF16 | BF16_STATE,
            "BF16, 8-bit Adam": BF16 | BF16_STATE | {"precision.moments": "int8"},
            **{level.upper(): {"precision.level": level} for level in ["o1", "o2", "o3"]},
        }.items():
            self.run(name, self.qwen, QWEN | precision)
            # What the layers that one has more than the other take.
            deep, few = (
                self.run("", model, ONE_SHORT_SAMPLE | precision, 3).peak
                for model in [self.qwen, shallow]
            )
            each = (deep - few) / layer_values / (config["num_hidden_layers"] - 2)
            print(f"  {each:.2f} bytes a parameter", flush=True)

    def against_keeping_all(
        self, job: Settings, variants: dict[str, Settings], steps: int
    ) -> list[Run]:
        """Counts as activations all that grows with the micro-batch, the logits too."""
        state = self.run("", self.qwen, BF16 | BF16_STATE | ONE_SHORT_SAMPLE, 3).peak
        job = job | BF16 | BF16_STATE | KEEP_ALL
        plain = self.run("no recompute or offload", self.qwen, job, steps)
        runs = []
        for name, settings in variants.items():
            os.environ["OCTET_CUFILE"] = "OFF" if "without cuFile" in name else "ON"
            runs.append(run := self.run(name, self.qwen, job | settings, steps))
            print(
                f"  activations {(run.peak - state) / GIB:.2f} GiB "
                f"of {(plain.peak - state) / GIB:.2f} "
                f"({(run.peak - plain.peak) / (plain.peak - state):+.1%}), "
                f"speed {run.speed / plain.speed - 1:+.1%}",
                *(line for line in run.log.splitlines() if "offloaded to" in line),
                sep="; ",
            )
        return runs

    def activations(self) -> None:
        host = {"memory.offload.activations": "host"}
        selective = {"memory.recompute": "selective"}
        variants = {"host": host, "selective": selective, "both": host | selective}
        variants["full"] = {"memory.recompute": "full"}
        moved = self.against_keeping_all(QWEN, variants, 6)[0].plan["offloaded_activation_bytes"]
        ops = self.ask("bench", self.qwen, QWEN | BF16_STATE, "--steps=1")["runs"][0]["ops"]
        names = {"bf16 forward", "embedding", "norm", "rope", "attention", "GEMM and GLU", "loss"}
        forward = sum(op["seconds"] for op in ops if op["op"] in names) / 4
        link = outward_bytes_per_second()
        print(
            f"host moves {moved / GIB:.2f} GiB a micro-batch: {moved / link / forward:.0%} of "
            f"{link / 1e9:.1f} GB/s for forward's {forward * 1e3:.1f} ms"
        )

    def disk(self) -> None:
        disk = {"memory.offload.activations": "disk", "memory.offload.dir": self.scratch}
        job = QWEN | {"training.batch_tokens": 16384}
        self.against_keeping_all(job, {"disk": disk, "disk without cuFile": disk}, 2)

    def bits(self) -> None:
        offload = {
            f"memory.offload.{part}": "host" for part in ["optimizer", "weights", "activations"]
        }
        job = {"data.seq_len": 2048, "training.batch_tokens": 8192}
        job |= {"training.micro_batch_tokens": 4096, "training.deterministic": True}
        for precision in [BF16 | BF16_STATE, {"precision.level": "o2"}]:
            traces = [
                [
                    (step["loss"], step["grad_norm"])
                    for step in self.run("", self.qwen, job | precision | settings, 4).steps
                ]
                for settings in [KEEP_ALL, offload | {"memory.recompute": "selective"}]
            ]
            print(precision, "same bits" if traces[0] == traces[1] else f"DIFFER: {traces}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = ["limits", "adapters", "ranks", "formats", "activations", "disk", "bits"]
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the folder of octet")
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--scratch", type=Path, help="where the temporary folder goes")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        bench = Bench(args, Path(folder).resolve())
        for part in args.parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
