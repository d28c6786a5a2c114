"""What NVIDIA's driver and the kernel say of a running job, read with no Python package."""

import contextlib
import ctypes
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "../testing"))
from observe import family


class _ProcessInfo(ctypes.Structure):
    _fields_ = [("pid", ctypes.c_uint), ("used", ctypes.c_uint64), ("instance", ctypes.c_uint * 2)]


class DeviceMemory:
    """NVML's count of what is in use on GPU 0, less what was when this was made."""

    def __init__(self) -> None:
        self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
        self._device = ctypes.c_void_p()
        if self._nvml.nvmlInit_v2() or self._nvml.nvmlDeviceGetHandleByIndex_v2(
            0, ctypes.byref(self._device)
        ):
            raise RuntimeError("NVML finds no GPU")
        self._idle = 0
        self._idle = self.used()

    def used(self) -> int:
        total_free_used = (ctypes.c_uint64 * 3)()
        if self._nvml.nvmlDeviceGetMemoryInfo(self._device, total_free_used):
            raise RuntimeError("NVML cannot count the GPU's memory")
        return int(total_free_used[2]) - self._idle

    def largest_share(self, pid: int) -> int:
        """The most that any one of a process and its descendants has in use."""
        count = ctypes.c_uint(256)
        processes = (_ProcessInfo * count.value)()
        if self._nvml.nvmlDeviceGetComputeRunningProcesses_v3(
            self._device, ctypes.byref(count), processes
        ):
            raise RuntimeError("NVML cannot list the GPU's processes")
        members = set(family(pid))
        return max((each.used for each in processes if each.pid in members), default=0)


def resident_peak(pid: int) -> int:
    """The sum of the largest resident sizes of a process and its descendants, in bytes."""
    peak = 0
    for member in family(pid):
        with contextlib.suppress(OSError):
            for line in Path(f"/proc/{member}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    peak += int(line.split()[1]) << 10
    return peak


def outward_bytes_per_second() -> float:
    """Of a copy from GPU 0 to pinned memory."""
    cuda = ctypes.CDLL("libcuda.so.1")
    size = ctypes.c_size_t(1 << 29)
    context, host, device = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
    if (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuMemAllocHost_v2(ctypes.byref(host), size)
        or cuda.cuMemAlloc_v2(ctypes.byref(device), size)
    ):
        raise RuntimeError("CUDA cannot be opened")
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        cuda.cuMemcpyDtoH_v2(host, device, size)
        seconds.append(time.perf_counter() - started)
    cuda.cuMemFreeHost(host)
    cuda.cuMemFree_v2(device)
    cuda.cuDevicePrimaryCtxRelease_v2(0)
    return size.value / min(seconds)
