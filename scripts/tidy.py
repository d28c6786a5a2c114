#!/usr/bin/env python3
"""Runs clang-tidy on the named sources, except those that have passed before as they are.

A pass is remembered under a hash of clang-tidy's version and configuration, the compiler's flags
and every file that the source includes. The checkout's path is no part of it, so clones share it.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "octet-tidy"
# Version 22 does not search the system's headers, and so takes less than half the time.
TIDY = shutil.which("clang-tidy-22") or "clang-tidy"


@functools.cache
def file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def output_of(command: list[str]) -> str:
    return subprocess.run(command, cwd=BUILD, check=True, stdout=subprocess.PIPE, text=True).stdout


@functools.cache
def gcc_headers() -> str:
    """For omp.h: Debian's packages of it for two versions of clang exclude each other."""
    return output_of(["g++", "-print-file-name=include"]).strip()


def fingerprint(source: Path, compile_command: str) -> str:
    command = shlex.split(compile_command)
    output = command.index("-o")
    del command[output : output + 2]
    rule = output_of([*command, "-M"]).replace("\\\n", " ").strip()
    included = [BUILD / name.replace("\\ ", " ") for name in re.split(r"(?<!\\)\s+", rule)[1:]]
    facts = [
        *re.findall(r"version \S+", output_of([TIDY, "--version"])),
        *(file_hash(config) for folder in source.parents if folder.is_relative_to(ROOT)
          for config in folder.glob(".clang-tidy")),
        *command,
        *(f"{path} {file_hash(path)}" for path in included),
    ]
    return hashlib.sha256("\n".join(facts).replace(str(ROOT), "").encode()).hexdigest()


def passes(source: Path, compile_command: str) -> bool:
    name = source.relative_to(ROOT)
    try:
        mark = PASSES / fingerprint(source, compile_command)
    except subprocess.CalledProcessError:
        print(f"{name}: its includes cannot be read; build it first", flush=True)
        return False
    if mark.exists():
        return True
    result = subprocess.run(
        [TIDY, "-p", str(BUILD), "--quiet", f"--extra-arg=-idirafter{gcc_headers()}", str(source)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        print(f"clang-tidy {name}: failed\n{result.stdout}", flush=True)
        return False
    print(f"clang-tidy {name}: passed", flush=True)
    mark.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    sources = [source.resolve() for source in parser.parse_args().sources]
    database = BUILD / "compile_commands.json"
    if not database.exists():
        sys.exit(f"{database} is missing; run scripts/test first")
    entries = json.loads(database.read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}

    for source in sources:
        if source not in commands:
            print(f"clang-tidy {source.relative_to(ROOT)}: skipped, as this build leaves it out")
    built = [source for source in sources if source in commands]
    PASSES.mkdir(parents=True, exist_ok=True)
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(lambda source: passes(source, commands[source]), built))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
