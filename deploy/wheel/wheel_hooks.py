"""Hatchling's hooks for the wheel: what it requires, and where the staged files go in it."""

import os
import platform
import re
import subprocess
import tomllib
from pathlib import Path
from typing import Any

from generate_stubs import GenerateStubs
from hatchling.metadata.plugin.interface import MetadataHookInterface

STAGED = Path(os.environ["OCTET_STAGED"])


def nvidia_wheels(plugin: Path) -> list[str]:
    """The requirements for the major version of CUDA that the plugin was linked with."""
    needed = subprocess.check_output(["patchelf", "--print-needed", plugin], text=True)
    (cuda,) = re.findall(r"libcublasLt\.so\.(\d+)", needed)
    # From CUDA 13 on, the toolkit's wheels have no suffix.
    suffix = f"-cu{cuda}" if int(cuda) < 13 else ""
    return [
        f"nvidia-cublas{suffix}=={cuda}.*",
        f"nvidia-cuda-nvrtc{suffix}=={cuda}.*",
        # All that the plugin accepts. PyTorch pins its own, and may share the environment.
        f"nvidia-cudnn-cu{cuda}>=9.15.1,<10",
        f"nvidia-nccl-cu{cuda}>=2.13,<3",
    ]


class Requirements(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        client = tomllib.loads(Path(self.root, "client/python/pyproject.toml").read_text())
        metadata["dependencies"] = [*client["project"]["dependencies"], "packaging"]
        plugin = STAGED / "lib/liboctet_cuda.so"
        # A wheel for the CPU has no such extra, so that pip warns whoever asks for it.
        extras = {"cuda": nvidia_wheels(plugin)} if plugin.exists() else {}
        metadata["optional-dependencies"] = extras


class Programs(GenerateStubs):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        super().initialize(version, build_data)
        # Not in the environment's own lib/, where other programs would load them.
        for folder in ("bin", "lib", "licenses"):
            build_data["force_include"][str(STAGED / folder)] = f"octet_programs/{folder}"
        build_data["shared_data"][str(STAGED / "share")] = "share"
        glibc = platform.libc_ver()[1].replace(".", "_")
        build_data["tag"] = f"py3-none-manylinux_{glibc}_{platform.machine()}"
        build_data["pure_python"] = False


def get_build_hook() -> type[Programs]:
    return Programs
