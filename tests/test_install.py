"""The demo, run outside the checkout from an installed copy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = ["splitgeo", "data", "pyproject.toml", "README.md", "LICENSE"]


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_package(tmp_path, source):
    project = tmp_path / "project"
    target = tmp_path / "site"
    working_directory = tmp_path / "cwd"
    project.mkdir()
    working_directory.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, project)
    if source == "wheel":
        run_command(sys.executable, "-m", "build", "--no-isolation", cwd=project)
        (requirement,) = project.glob("dist/*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        for command in (["init"], ["add", "."], [*author, "commit", "-m", "Add the project"]):
            run_command("git", *command, cwd=project)
        requirement = f"git+{project.as_uri()}"
    # The dependencies are this environment's, so that the test reaches no host.
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--target", target]
    run_command(sys.executable, "-m", "pip", "install", *offline, requirement)
    shutil.rmtree(project)

    options = {"cwd": working_directory, "env": os.environ | {"PYTHONPATH": str(target)}}
    assert str(target) in run_command(
        sys.executable, "-c", "import splitgeo; print(splitgeo.__file__)", **options
    )
    assert (target / "splitgeo" / "py.typed").exists()
    output = run_command(target / "bin" / "splitgeo", "demo", **options).lower()
    assert "random" in output
    assert "spatial" in output
    assert output.rstrip().endswith("biomass.png")
    assert (working_directory / "splitgeo-demo" / "biomass.tif").exists()
