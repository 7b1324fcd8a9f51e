"""Settings of the whole process that a CPU run needs."""

import ctypes
import os
import platform

import joblib
import psutil
import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_LAUNCHERS = (
    *("accelerate", "accelerate-launch", "accelerate.commands.launch", "accelerate.commands.accelerate_cli"),
    *("torchrun", "torch.distributed.run"),
)


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and each step would then fault them in again, page by page."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def _launcher() -> tuple[list[str], dict[str, str]] | None:
    """The command line and environment of `accelerate launch` or torchrun, if one of them started this process."""
    try:
        parent = psutil.Process().parent()
        if parent is not None and any(os.path.basename(part) in _LAUNCHERS for part in parent.cmdline()[:3]):
            return parent.cmdline(), parent.environ()
    except psutil.Error:
        pass
    return None


def launcher_arguments() -> list[str]:
    launcher = _launcher()
    return [] if launcher is None else launcher[0]


def _launcher_set_one_thread() -> bool:
    """The launchers set OMP_NUM_THREADS=1 where the user set nothing."""
    launcher = _launcher()
    if launcher is None or os.environ.get("OMP_NUM_THREADS") != "1":
        return False
    arguments, environment = launcher
    return "OMP_NUM_THREADS" not in environment and not any("threads" in part for part in arguments if part[:2] == "--")


def use_all_cores(threads: int | None = None) -> None:
    """Shares this machine's cores among its ranks, unless the user chose a number of threads."""
    if threads is None and ("OMP_NUM_THREADS" not in os.environ or _launcher_set_one_thread()):
        # Unlike torch, joblib heeds a container's quota.
        cores = joblib.cpu_count(only_physical_cores=True)
        threads = max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        # A number that the caller has set in torch is lower than torch's own.
        threads = threads if "OMP_NUM_THREADS" in os.environ else min(threads, torch.get_num_threads())
    if threads is not None:
        torch.set_num_threads(threads)
