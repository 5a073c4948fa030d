"""The cores, memory and disk that this process may use. In a container they are less than the host's."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_memory_limit() -> int:
    """Return the lower of physical memory and the cgroup limits, in bytes."""
    limits = [*_read_cgroup_values("", "memory.max"), *_read_cgroup_values("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdecimal())])


def get_core_count() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [
        *(value.split() for value in _read_cgroup_values("", "cpu.max")),
        *zip(
            _read_cgroup_values("cpu", "cpu.cfs_quota_us"),
            _read_cgroup_values("cpu", "cpu.cfs_period_us"),
            strict=False,
        ),
    ]
    limits = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdecimal()]
    return min([available, *limits])


def _read_cgroup_values(controller: str, name: str) -> Iterator[str]:
    """Yield the file `name` of this process's cgroup and of each ancestor. For cgroup v2, `controller` is empty."""
    lines = CGROUP_MEMBERSHIP_FILE.read_text().splitlines() if CGROUP_MEMBERSHIP_FILE.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            cgroup = Path(group.lstrip("/"))
            for directory in (cgroup, *cgroup.parents):
                with suppress(OSError):  # a container sees only its own group, as the root
                    yield (CGROUP_ROOT / controller / directory / name).read_text().strip()


def get_cache_directory() -> Path:
    """Return the directory for regenerable files. It may be missing or read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "burstspark")  # noqa: PTH111


def choose_scratch_directory(required_bytes: int) -> Path:
    """Return the temporary directory if it has `required_bytes` of disk free, else the candidate with the most."""
    temporary = Path(tempfile.gettempdir())
    if _get_free_disk_bytes(temporary) >= required_bytes:
        return temporary
    return max([temporary, Path("/var/tmp"), get_cache_directory().parent], key=_get_free_disk_bytes)


def _get_free_disk_bytes(directory: Path) -> int:
    """Return -1 if `directory` is not writable, and 0 if it is in memory, because Spark spills to free memory."""
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        return -1
    fs_types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    resolved = directory.resolve()
    fs_type = next((fs_types[path] for path in (resolved, *resolved.parents) if path in fs_types), "")
    return 0 if fs_type in ("tmpfs", "ramfs") else shutil.disk_usage(directory).free
