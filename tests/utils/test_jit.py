import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import burstspark

KERNEL_TEMPLATE = (
    "from burstspark.utils.jit import compile_kernel\n{}\n@compile_kernel\ndef {}():\n    return {}\n"
)


def test_a_cached_kernel_is_reused_until_a_callee_changes(tmp_path):
    def get_value_and_cache_hits():
        program = "from outer import outer; print(outer(), outer.stats.cache_hits.total())"
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, text=True).split()

    (tmp_path / "outer.py").write_text(KERNEL_TEMPLATE.format("from inner import inner", "outer", "inner()"))
    (tmp_path / "inner.py").write_text(KERNEL_TEMPLATE.format("", "inner", 1))
    assert [get_value_and_cache_hits(), get_value_and_cache_hits()] == [["1", "0"], ["1", "1"]]
    (tmp_path / "inner.py").write_text(KERNEL_TEMPLATE.format("", "inner", 2))
    assert get_value_and_cache_hits() == ["2", "0"]


@pytest.mark.parametrize("cache", ["cache", os.devnull])
def test_a_zipped_package_runs_its_kernels(tmp_path, cache):
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
        for name in ("__init__.py", "errors.py", "utils/__init__.py", "utils/jit.py"):
            archive.write(Path(burstspark.__file__).parent / name, f"burstspark/{name}")
    program = "from numpy import *; from burstspark.utils import jit;"
    program += "jit.copy_into_array(x := zeros(1), ones(1)); print(x, jit)"
    environment = {"PYTHONPATH": str(tmp_path / "package.zip"), "XDG_CACHE_HOME": str(tmp_path / cache)}
    stdout = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | environment, text=True
    )
    assert stdout.startswith("[1.]")
    assert "package.zip" in stdout
