"""Kernels are cached across files, and a first small job runs without numba."""

import subprocess
import sys


def run_python(code, directory):
    command = [
        sys.executable,
        "-B",
        "-c",
        f"import sys; sys.path.append({str(directory)!r})\n{code}",
    ]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def test_editing_a_callee_invalidates_the_cache(tmp_path):
    header = "from splitgeo.base.jit import kernel\n"
    (tmp_path / "caller.py").write_text(
        f"{header}from callee import SIZE, g\n@kernel\ndef f(x):\n    return g(x) + SIZE\n"
    )
    for size, factor in [(1, 2), (5, 2), (5, 3)]:
        (tmp_path / "callee.py").write_text(
            f"{header}SIZE = {size}\n@kernel\ndef g(x):\n    return {factor} * x\n"
        )
        assert run_python("import caller; print(caller.f(10))", tmp_path) == [
            str(10 * factor + size)
        ]


def test_callee_compiles_once_for_begin_and_variable_arguments(tmp_path):
    (tmp_path / "kernels.py").write_text(
        "from splitgeo.base.jit import kernel\n"
        "from splitgeo.index.traversal import BEGIN\n"
        "@kernel\ndef g(x):\n    return 2 * x\n"
        "@kernel\ndef f(x):\n    return g(BEGIN) + g(x)\n"
    )
    code = """
import kernels
from numba.core.event import install_recorder
with install_recorder("numba:compile") as recorder:
    print(kernels.f(10), sum(event.is_start for _, event in recorder.buffer))
"""
    assert run_python(code, tmp_path) == ["18", "2"]


def test_first_split_runs_without_numba_and_equals_the_compiled_split(tmp_path):
    code = """
import splitgeo as sg
ames = sg.datasets.load_ames()
scheme = sg.Spatial(sg.KFold(5), blocks=sg.HexGrid("1 km"), buffer="100 m")
def list_splits():
    splits = [(s.train.tolist(), s.test.tolist()) for s in sg.make_splits(ames, scheme)]
    print("numba" in sys.modules)
    return splits
print(list_splits() == list_splits())
"""
    assert run_python(code, tmp_path) == ["False", "True", "True"]
