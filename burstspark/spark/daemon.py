"""PySpark's worker daemon with the libraries already loaded, so that each forked worker need not load them."""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from burstspark.utils import GC_ALLOCATION_THRESHOLD

# These libraries start threads on import. A forked worker would inherit the locks that those threads hold.
_SINGLE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "JE_ARROW_MALLOC_CONF": "background_thread:false"}


def _is_pyspark_archive(entry: str) -> bool:
    """Whether `entry` is an archive inside a pip-installed pyspark. Imports from an archive cache no bytecode."""
    return any(path.name == "pyspark" and str(path.parent) in sys.path for path in Path(entry).parents)


def preload_libraries() -> None:
    os.environ.update(_SINGLE_THREAD_ENVIRONMENT)
    sys.path[:] = [entry for entry in sys.path if not _is_pyspark_archive(entry)]
    sys.path_importer_cache.clear()  # otherwise every worker rereads the archives' indexes
    import numpy as np

    from burstspark.utils.jit import copy_into_array

    for name in [
        "pyspark.worker",
        "pyarrow.dataset",
        "burstspark.topics.pipeline",
        "burstspark.tags.pipeline",
    ]:
        with suppress(Exception):  # a task that imports the module reports the error; the daemon cannot
            import_module(name)
    copy_into_array(np.zeros(1), np.zeros(1))  # numba initializes on the first call of any kernel


def run_worker_daemon() -> None:
    preload_libraries()
    from pyspark import daemon

    gc.freeze()  # otherwise the garbage collection after every task traverses all of these modules
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    daemon.manager()


if __name__ == "__main__":
    run_worker_daemon()
