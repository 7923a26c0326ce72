"""Threads, worker processes, read-only installs, interrupts and start-up, in real processes."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest

import splitgeo as sg
from tests.brute_force import to_lists

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def run_python(code, cwd=None, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    process = subprocess.run(
        command, env=os.environ | environment, cwd=cwd, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def test_slow_imports_are_lazy():
    code = """
        import sys, splitgeo as sg
        print(sorted({"numba", "matplotlib", "sklearn", "pandas"} & set(sys.modules)))
        sg.make_splits(range(9), sg.KFold(3)).summary()
        print(sorted({"matplotlib", "sklearn"} & set(sys.modules)))
    """
    assert run_python(code).split() == ["[]", "[]"]


def test_the_thread_count_changes_no_fold():
    code = """
        import joblib, numpy as np, splitgeo as sg
        xy = np.random.default_rng(0).uniform(0, 9, (420_000, 2))
        schemes = [
            sg.Spatial(sg.KFold(3), blocks=blocks, buffer="2 km", crs=4326)
            for blocks in (sg.HexGrid("50 km"), sg.Clusters(12))
        ]
        print(joblib.hash([list(scheme.split(xy, geometry=xy)) for scheme in schemes]))
        for method in (sg.MaxDissimilarity(0.9), sg.Twinning()):
            print(joblib.hash(list(method.split(xy[:50_000]))))
    """
    outputs = [
        run_python(code, NUMBA_NUM_THREADS=n, OMP_NUM_THREADS=n, OPENBLAS_NUM_THREADS=n)
        for n in "14"
    ]
    assert outputs[0] == outputs[1]


def test_kernels_run_from_threads_and_worker_processes():
    xy = np.random.default_rng(0).uniform(size=(5000, 2))
    scheme = sg.Spatial(sg.KFold(70), blocks=sg.HexGrid(0.05), buffer=0.01, coords=(0, 1))
    expected = to_lists(scheme.split(xy))
    with ThreadPoolExecutor(4) as pool:
        assert all(
            pairs == expected for pairs in pool.map(to_lists, pool.map(scheme.split, [xy] * 4))
        )
    # max_nbytes=0 makes joblib pass read-only memory maps.
    tasks = [joblib.delayed(sg.make_splits)(xy, scheme)] * 2
    assert all(to_lists(folds) == expected for folds in joblib.Parallel(2, max_nbytes=0)(tasks))


def test_kernels_run_without_a_writable_cache(tmp_path):
    # Permissions do not bind root, so regular files occupy the cache directories' paths.
    package = tmp_path / "splitgeo"
    shutil.copytree(Path(sg.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for init_file in package.rglob("__init__.py"):
        (init_file.parent / "__pycache__").touch()
    file_path = str(package / "__init__.py")
    code = "import splitgeo as sg; print(sg.__file__, sg.SquareGrid(1).label([(0, 0), (5, 5)]))"
    output = run_python(
        code, tmp_path, HOME=file_path, XDG_CACHE_HOME=file_path, NUMBA_CACHE_DIR=""
    )
    assert output == f"{file_path} [0 1]"


@posix_only
@pytest.mark.parametrize(
    "statement",
    [
        "sg.max_dissimilarity(X, len(X) // 2, objective='sum')",
        "list(sg.Twinning().split(X))",
        "sg.make_splits(X, sg.Spatial(sg.LeaveOneOut(), buffer=0.01), geometry=X[:, :2]).summary()",
    ],
)
def test_long_computation_shows_progress_and_stops_on_sigint(statement):
    code = f"""
        import signal, numpy as np, splitgeo as sg, splitgeo.base.progress
        signal.signal(signal.SIGINT, signal.default_int_handler)
        splitgeo.base.progress.DELAY_SECONDS = 1
        splitgeo.base.progress.is_stderr_interactive = lambda: True
        X = np.random.default_rng(0).normal(size=(200_000, 40))
        {statement}
    """
    environment = {name: value for name, value in os.environ.items() if name != "TQDM_DISABLE"}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment) as process:
        try:
            assert b"%|" in process.stderr.read(60)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


@posix_only
def test_oversized_input_raises_within_memory_and_cpu_limits():
    code = """
        import resource, numpy as np, splitgeo as sg
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        xy = np.random.default_rng(0).uniform(size=(200_000, 2))
        splits = sg.make_splits(xy, sg.LeaveOneOut(), geometry=xy)
        for call in [
            lambda: sg.make_splits(np.broadcast_to(0.0, (10**9, 2)), sg.KFold(2)),
            lambda: sg.Bootstrap(10**9),
            lambda: sg.Clusters(10**6),
            lambda: sg.HexGrid(1e-12).label(xy),
            lambda: sg.KFold(2, stratify="classes").split(xy, xy[:, 0]),
            lambda: splits.plot("panels"),
            lambda: splits.to_file("wide.csv", form="wide"),
            lambda: sg.KNNDM(np.broadcast_to(0.0, (10**9, 2))).split(xy, geometry=xy),
        ]:
            try:
                call()
            except sg.InputError as error:
                print("limit" in str(error) or "to 100,000" in str(error))
    """
    assert run_python(code, MPLBACKEND="Agg").split() == ["True"] * 8


@posix_only
def test_oversized_rasters_and_features_raise_within_memory_and_cpu_limits(tmp_path):
    (tmp_path / "huge.vrt").write_text(
        '<VRTDataset rasterXSize="200000" rasterYSize="200000"><SRS>EPSG:32610</SRS>'
        "<GeoTransform>400000, 1, 0, 5200000, 0, -1</GeoTransform>"
        '<VRTRasterBand dataType="Float32" band="1"><Description>slope</Description>'
        "</VRTRasterBand></VRTDataset>"
    )
    code = """
        import resource, geopandas, numpy as np, pandas as pd, shapely, splitgeo as sg
        from sklearn.linear_model import Ridge
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        plots = sg.datasets.make_forest(60)
        result = sg.evaluate(Ridge(), plots[["slope", "geometry"]], plots["biomass"], cv=3)
        box = geopandas.GeoDataFrame(geometry=[shapely.box(4e5, 5e6, 6e5, 5.2e6)], crs=32610)
        wide = pd.DataFrame(np.random.default_rng(0).random((200_000, 5))).add_prefix("f")
        for call in [
            lambda: sg.chips("huge.vrt", 4),
            lambda: sg.extract("huge.vrt", box, per_cell=True),
            lambda: result.predict("huge.vrt"),
            lambda: sg.make_splits(wide, sg.NNDM(wide[:99], features=list(wide))),
            lambda: sg.max_dissimilarity(wide, 100_000, metric=lambda a, b: 1.0),
        ]:
            try:
                call()
            except sg.InputError as error:
                print("limit" in str(error))
    """
    assert run_python(code, tmp_path).split() == ["True"] * 5


def test_fast_iteration_starts_no_thread_and_sets_no_start_method():
    code = """
        import multiprocessing, threading
        from splitgeo.base.progress import track_progress
        list(track_progress(range(5), "Counting"))
        print(threading.active_count(), multiprocessing.get_start_method(allow_none=True))
    """
    assert run_python(code) == "1 None"
