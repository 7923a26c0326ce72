"""Path validation and atomic file writes."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from splitgeo.base.errors import InputError, InputTypeError, format_values
from splitgeo.base.messages import Message, Option


def validate_input_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` as a Path. Raise InputError unless it is an existing file."""
    path = _to_path(path)
    if not path.is_file():
        problem = "is a directory" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}.", "Pass the path of a local file.")
    return path


def validate_output_path(
    path: str | os.PathLike[str], suffixes: Collection[str], overwrite: bool
) -> Path:
    """Return `path` as a Path. Raise InputError unless it is writable and has a listed suffix."""
    path = _to_path(path)
    if path.is_dir():
        raise InputError(f"{path} is a directory.", "Pass the path of a file.")
    if path.suffix.lower() not in suffixes:
        raise InputError(
            f"The suffix of {path.name} is not that of a supported output format.",
            f"Use one of {format_values(suffixes, 10)}.",
        )
    directory = path.resolve().parent
    if not directory.is_dir():
        raise InputError(
            f"The directory {path.parent} does not exist.", "Create it, or choose another path."
        )
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} exists.",
            Message(t"Pass {Option('overwrite', True)} to replace it, or choose another path."),
        )
    if not os.access(directory, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError(
            f"{path} is not writable.", "Check its permissions, or choose another path."
        )
    # SQLite would replay the old file's journal into the new file.
    for journal_suffix in ("-wal", "-journal"):
        journal = Path(f"{path.resolve()}{journal_suffix}")
        if journal.exists():
            raise InputError(
                f"{path.name} is open in another program, such as QGIS, or was when that crashed.",
                f"Close it there. If no program has it open, delete {journal.name}.",
            )
    return path


@contextmanager
def write_atomically(
    path: Path, overwrite: bool, sidecar_suffixes: Collection[str] = ()
) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block does not raise.

    Its sidecar files, named by appending `sidecar_suffixes`, replace all those of `path`.
    """
    target = path.resolve()
    # Not tempfile.mkdtemp: on Windows the file would inherit its owner-only permissions.
    staging_directory = target.with_name(f".splitgeo-{secrets.token_hex(8)}")
    staging_directory.mkdir()
    try:
        temporary_path = staging_directory / f"draft{path.suffix.lower()}"
        try:
            yield temporary_path
            for file in staging_directory.iterdir():
                sync_file(file)
        except OSError as error:
            raise OSError(
                f"{path} could not be written: {str(error)[:200]}.\n"
                "Check the free disk space. Any existing file at that path is unchanged."
            ) from error
        # Validate `path` again: another process may have created it.
        validate_output_path(path, [path.suffix.lower()], overwrite)
        if target.exists():
            shutil.copymode(target, temporary_path)
        with ExitStack() as rollback:
            # A reader looks for sidecars beside the path it opens, which may be a symbolic link.
            for base_path in {path.parent.resolve() / path.name, target}:
                for suffix in sidecar_suffixes:
                    source = Path(f"{temporary_path}{suffix}")
                    _replace_sidecar(source, Path(f"{base_path}{suffix}"), rollback)
            temporary_path.replace(target)
            rollback.pop_all()
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _replace_sidecar(source: Path, sidecar: Path, rollback: ExitStack) -> None:
    """Replace `sidecar` by `source`, or remove it if there is none. `rollback` undoes that."""
    if sidecar.exists():
        backup = source.with_name(secrets.token_hex(8))
        shutil.move(sidecar, backup)
        rollback.callback(shutil.move, backup, sidecar)
    if source.exists():
        staged = source.with_name(secrets.token_hex(8))
        shutil.copyfile(source, staged)
        sync_file(staged)
        rollback.callback(sidecar.unlink, missing_ok=True)
        shutil.move(staged, sidecar)


def sync_file(path: Path) -> None:
    """Flush `path` to disk, so that a crash after a rename cannot leave a partial file."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _to_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"path is a {type(path).__name__}.", "Pass a str or a Path.")
    return Path(path).expanduser()
