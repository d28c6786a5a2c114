"""Measures data preparation: against `tokenizers`, by the size of the file, and on one long word.

    cmake --build build --target prepare_data
    python tests/benchmarks/tokenise.py TOKENIZER_JSON ROWS_JSONL

ROWS_JSONL has a `text` in each row, and is repeated to each size. Octet's figures are of a whole
process that loads the tokenizer, hashes and parses the file, and writes and checks the cache. Those
of `tokenizers` are of `encode_batch_fast` alone, on texts that are already in memory.
"""

import argparse
import json
import os
import random
import string
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MEGABYTE = 1_000_000


def write_repeated(rows: bytes, megabytes: int, path: Path) -> int:
    copies = -(-megabytes * MEGABYTE // len(rows))
    with path.open("wb") as file:
        for _ in range(copies):
            file.write(rows)
    return copies


def measure_octet(what: str, data: Path, options: argparse.Namespace) -> None:
    command = [options.driver, options.tokenizer, str(options.threads), data]
    with tempfile.TemporaryDirectory() as cache:
        start = time.monotonic()
        child = subprocess.Popen(
            command, env={**os.environ, "OCTET_CACHE": cache}, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        clock = time.monotonic() - start
    if status != 0:
        raise SystemExit(f"{options.driver} failed on {what}")
    print(
        f"octet, {what}: {usage.ru_utime + usage.ru_stime:.2f} s of CPU, {clock:.2f} s on the "
        f"clock, {usage.ru_maxrss / 1024:.0f} MiB at the peak",
        flush=True,
    )


def measure_tokenizers(what: str, texts: list[str], options: argparse.Namespace) -> None:
    os.environ["RAYON_NUM_THREADS"] = str(options.threads)
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(options.tokenizer))
    start, cpu = time.monotonic(), time.process_time()
    for first in range(0, len(texts), 1000):
        tokenizer.encode_batch_fast(texts[first : first + 1000])
    print(
        f"tokenizers, {what}: {time.process_time() - cpu:.2f} s of CPU, "
        f"{time.monotonic() - start:.2f} s on the clock"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--compared", type=int, default=20, metavar="MB")
    parser.add_argument("--sizes", type=int, nargs="*", default=[100, 1000], metavar="MB")
    parser.add_argument("--words", type=int, nargs="*", default=[1, 3, 10], metavar="MB")
    parser.add_argument("--driver", type=Path, default=ROOT / "build/tests/bin/prepare_data")
    options = parser.parse_args()
    rows = options.rows.read_bytes().rstrip() + b"\n"

    # A child's peak counts this process's memory at the fork, so what needs much comes last.
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "rows.jsonl")
        for megabytes in options.sizes:
            write_repeated(rows, megabytes, data)
            measure_octet(f"{megabytes} MB", data, options)
        letters = "".join(random.Random(1).choices(string.ascii_lowercase, k=MEGABYTE))
        for megabytes in options.words:
            data.write_text(json.dumps({"text": letters * megabytes}))
            measure_octet(f"one word of {megabytes} MB", data, options)
        copies = write_repeated(rows, options.compared, data)
        measure_octet(f"{options.compared} MB", data, options)
    texts = [json.loads(row)["text"] for row in rows.splitlines()]
    measure_tokenizers(f"{options.compared} MB", texts * copies, options)


if __name__ == "__main__":
    main()
