"""Errors, warnings and size limits. A message states the problem, then a hint on the next line."""

import importlib
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from splitgeo.base.messages import Option

MAX_ROWS = 100_000_000
MAX_REPEATS = 100_000
MAX_STRATA = 10_000
MAX_UNIT_STRATUM_CELLS = 200_000_000

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"
_issued_warnings: ContextVar[set[str] | None] = ContextVar("issued_warnings", default=None)


class InputError(ValueError):
    """An invalid argument or invalid data. The message states the rule and the remedy."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))


class InputTypeError(InputError, TypeError):
    """An argument of the wrong type."""


class TooFewUnitsError(InputError):
    """Fewer rows, groups or blocks than the method needs.

    The attributes let the caller that built the units suggest how to get more.

    Attributes:
        task: The start of the message, such as "10 folds need".
        min_count: The required number of units.
        alternative: An option value that would work with the available units, if any.
    """

    task: str
    min_count: int
    alternative: Option | None


class SplitWarning(UserWarning):
    """A result that is valid, but probably not intended."""


def warn(message: str) -> None:
    """Issue a SplitWarning attributed to the first stack frame outside this package."""
    issued = _issued_warnings.get()
    if issued is not None:
        if message in issued:
            return
        issued.add(message)
    warnings.warn(message, SplitWarning, skip_file_prefixes=(_PACKAGE_PREFIX,))


@contextmanager
def deduplicate_warnings() -> Iterator[None]:
    """Make `warn` issue each message once. Python's own registry resets at any `catch_warnings`."""
    with _issued_warnings.set(set()):
        yield


def format_values(values: Iterable[Any], max_count: int = 5) -> str:
    """Format the first `max_count` values for a message.

    >>> format_values(range(9), 3)
    '0, 1, 2, ...'
    """
    head = list(islice(values, max_count + 1))
    parts = [repr(value.item() if hasattr(value, "item") else value) for value in head[:max_count]]
    if len(head) > max_count:
        parts.append("...")
    return ", ".join(parts)


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`.

    >>> format_count(1, "row"), format_count(1200, "row"), format_count(2, "class")
    ('1 row', '1,200 rows', '2 classes')
    """
    if count == 1:
        return f"{count} {noun}"
    suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{suffix}"


def import_optional(module: str, extra: str, purpose: str, hint: str = "") -> ModuleType:
    """Import an optional dependency, or raise an ImportError that names its `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = (
            f"{purpose} needs the package {module}, which is not installed.\n"
            f'Install splitgeo with its "{extra}" extra: pip install ".[{extra}]" in its source '
            f"directory. {hint}"
        )
        raise ImportError(message.rstrip()) from error


def check_limit(count: int, limit: int, description: str, hint: str) -> None:
    """Raise InputError if `count > limit`. `description` names what is counted, in the plural."""
    if count > limit:
        raise InputError(f"{count:,} {description} are more than the limit of {limit:,}.", hint)
