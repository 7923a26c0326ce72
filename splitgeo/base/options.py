"""The base class of splitters and blocks, and validation of their options."""

import copy
import dataclasses
import inspect
import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, Self, TypeGuard

import numpy as np

from splitgeo.base.errors import InputError, InputTypeError, format_values
from splitgeo.base.messages import Message, Option, join_messages
from splitgeo.base.tags import Facts

#: The maximum number of list items in a repr.
MAX_REPR_ITEMS = 50


@dataclasses.dataclass(repr=False, eq=False)
class Configured:
    """A dataclass of options that are validated on construction, with a constructor-style repr.

    Like scikit-learn's splitters it has no `get_params`: `LassoCV` fails on a `cv` that does.
    """

    def __post_init__(self) -> None:
        if hasattr(self, "random_state"):
            self.random_state: int = resolve_seed(self.random_state)
        self.check_options()

    def check_options(self) -> None:
        """Raise InputError for options that are invalid for any data."""

    def facts(self) -> Facts:
        """Return the tags that other code reads. By default only `seed` is set."""
        return Facts(seed=getattr(self, "random_state", None))

    def __sklearn_clone__(self) -> Self:
        clone = copy.copy(self)  # Domains, regions and arrays are shared, as they may be large.
        for name, value in vars(self).items():
            if isinstance(value, Configured):
                setattr(clone, name, value.__sklearn_clone__())
            elif hasattr(value, "get_n_splits"):
                setattr(clone, name, copy.deepcopy(value))
        return clone

    def __repr__(self) -> str:
        options = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            is_default = type(value) is type(field.default) and value == field.default
            if field.init and field.repr and not is_default:
                options[field.name] = value
        return f"{type(self).__name__}({format_arguments(**options)})"


def format_arguments(*args: object, **kwargs: object) -> str:
    """Format the arguments of a call, abbreviating large values.

    >>> format_arguments(10, blocks=np.zeros(2000))
    '10, blocks=<ndarray of 2,000>'
    """
    parts = [_format_value(value) for value in args]
    parts += [f"{name}={_format_value(value)}" for name, value in kwargs.items()]
    return ", ".join(parts)


def _format_value(value: Any) -> str:
    if inspect.isroutine(value):  # Its repr contains an address, which differs between processes.
        return value.__name__
    if isinstance(value, dict):
        items = [f"{key!r}: {_format_value(item)}" for key, item in value.items()]
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list):
        items = [_format_value(item) for item in value[:MAX_REPR_ITEMS]]
        if len(value) > MAX_REPR_ITEMS:
            items.append("...")
        return f"[{', '.join(items)}]"
    if hasattr(value, "sizes") and hasattr(value, "coords"):  # xarray's repr has many lines.
        return f"<{type(value).__name__} of {' × '.join(map(str, value.sizes.values()))}>"
    if getattr(value, "shape", ()):
        return f"<{type(value).__name__} of {value.shape[0]:,}>"
    if hasattr(value, "to_epsg"):
        return repr(value.to_string())
    return repr(value.item() if isinstance(value, np.generic) else value)


def resolve_seed(random_state: int | np.random.Generator | np.random.RandomState | None) -> int:
    """Return an integer seed. For None or a generator it is drawn once, so later calls agree."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    check_count("random_state", random_state, minimum=0, maximum=2**32 - 1)
    return random_state


def is_count(value: object) -> TypeGuard[int]:
    """Whether `value` is an integer, and not a bool."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_count(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> None:
    """Raise InputError unless `value` is an integer from `minimum` to `maximum`."""
    rule = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
    problem = Message(t"{Option(name, value)} is not allowed.")
    hint = f"Pass an integer {rule}."
    if not is_count(value):
        raise InputTypeError(problem, hint)
    if value < minimum or (maximum is not None and value > maximum):
        raise InputError(problem, hint)


def check_fraction(name: str, value: object, hint: str) -> None:
    """Raise InputError unless `value` is a number strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(Message(t"{Option(name, value)} is not between 0 and 1."), hint)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise InputError unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            Message(t"{Option(name, value)} is not known."),
            f"Choose from {format_values(choices, 20)}.",
        )


def check_size(name: str, value: object) -> None:
    """Raise InputError unless `value` is a fraction in (0, 1) or a positive row count."""
    problem = Message(t"{Option(name, value)} is neither a fraction nor a row count.")
    hint = "Pass a fraction between 0 and 1, such as 0.2, or an integer row count, such as 500."
    if not isinstance(value, Real) or isinstance(value, bool):
        raise InputTypeError(problem, hint)
    is_valid = float(value) >= 1 if is_count(value) else 0 < float(value) < 1
    if not is_valid:
        raise InputError(problem, hint)


def count_held_out_rows(n_rows: int, **sizes: float | None) -> list[int]:
    """Return the row count of each size that is not None. Fractions round up, as in scikit-learn.

    >>> count_held_out_rows(101, test_size=0.25, validation_size=10)
    [26, 10]
    """
    requested_sizes = {name: size for name, size in sizes.items() if size is not None}
    row_counts = [
        int(size) if is_count(size) else max(1, math.ceil(size * n_rows * (1 - 1e-12)))
        for size in requested_sizes.values()
    ]
    total = sum(row_counts)
    if total >= n_rows:
        options = [Option(name, size) for name, size in requested_sizes.items()]
        subject = join_messages(options, " with ")
        raise InputError(
            Message(
                t"{subject} takes {total:,} of {n_rows:,} rows, which leaves none to train on."
            ),
            "Hold out fewer rows, or use more data.",
        )
    return row_counts
