#!/usr/bin/env python3
"""Compare predicted and measured steps of CPU jobs on slow links. Needs root, `ip` and `tc`.

    layouts.py [--bin build/bin] [--megabits 100 1000]

Two workers of one rank each train a small Llama under each way to use two ranks, and under `auto`.
Times need two idle cores. A shared machine's speed still changes from second to second, so all is
done --rounds times. A job is compared with the predictions just before and after it, and the median
round counts. Layouts are compared by their shortest steps. Exits 1 if a prediction is off by over
25%, or if `auto` ever takes a layout that is over 10% slower than the best.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from namespace_cluster import Cluster, cluster
from sharding import Spec, job_spec, report, step_seconds

WHOLE = {"tensor": 1, "context": 1, "pipeline": 1}
LAYOUTS: dict[str, Spec] = {"data": WHOLE} | {name: WHOLE | {name: 2} for name in WHOLE}
LAYOUTS["pipeline"] |= {"pipeline_chunks": 1}
LAYOUTS["interleaved"] = LAYOUTS["pipeline"] | {"pipeline_chunks": 2}
LAYOUTS |= {"auto": dict.fromkeys(WHOLE, "auto")}


def predicted_seconds(nodes: Cluster, spec: Spec, megabits: int) -> float:
    path = nodes.folder / "planned.json"
    path.write_text(json.dumps(spec | {"output_dir": "unused"}))
    plan = nodes.octet("plan", path, "--json", "--gpus-per-node=1", f"--link={megabits}Mbit")
    return float(json.loads(plan)["seconds_per_step"])


def check(args: argparse.Namespace, folder: Path, megabits: int) -> bool:
    shares: dict[str, list[float]] = {name: [] for name in LAYOUTS}
    # By the layout that ran.
    seconds: dict[str, float] = {}
    choices: dict[str, set[str]] = {name: set() for name in LAYOUTS}
    with cluster(args.bin, folder / str(megabits), megabits=megabits) as nodes:
        for name, sharding in args.rounds * list(LAYOUTS.items()):
            spec = job_spec(
                folder,
                args.width,
                args.layers,
                ranks=2,
                data={"seq_len": args.seq_len},
                training={"steps": 4, "batch_samples": args.samples},
                sharding=sharding,
            )
            before = predicted_seconds(nodes, spec, megabits)
            job = nodes.train(spec)
            predicted = (before + predicted_seconds(nodes, spec, megabits)) / 2
            shares[name].append(predicted / step_seconds(job) - 1)
            chosen = job.status["plan"]["spec"]["sharding"]
            splits = ", ".join(f"{key} {size}" for key, size in chosen.items() if size in (2, 4))
            layout = splits or "not split"
            choices[name].add(layout)
            shortest = min(step["seconds"] for step in job.steps[1:])
            seconds[layout] = min(shortest, seconds.get(layout, shortest))
    held = [
        report(
            abs(statistics.median(shares[name])) <= 0.25,
            f"{megabits} Mbit/s, {name} ({'; '.join(sorted(choices[name]))}): "
            f"{min(seconds[each] for each in choices[name]):.2f} s at best, predictions off by "
            + ", ".join(f"{share:+.0%}" for share in sorted(shares[name])),
        )
        for name in LAYOUTS
    ]
    ratio = max(seconds[layout] for layout in choices["auto"]) / min(seconds.values())
    return report(ratio <= 1.1, f"{megabits} Mbit/s: auto takes {ratio:.2f} of the best") and all(
        held
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the folder of octet")
    parser.add_argument("--megabits", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--width", type=int, default=384)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--seq-len", type=int, default=128)
    parser.add_argument("--samples", type=int, default=12)
    args = parser.parse_args()
    args.bin = args.bin.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        held = [check(args, Path(scratch), megabits) for megabits in args.megabits]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
