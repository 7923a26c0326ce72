"""Kernels: functions that numba compiles on first use."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cached_property, partial, update_wrapper
from types import FunctionType
from typing import Any

import numpy as np

#: `_nrt` counts references to arrays, which slows tree traversal by a third. Without it, a kernel
#: cannot allocate arrays. numba has no public equivalent.
NUMBA_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def kernel(function: Callable[..., object] | None = None, **options: Any) -> Any:
    """Decorate a function as a `Kernel`, with `@kernel` or `@kernel(**options)`."""
    return partial(Kernel, **options) if function is None else Kernel(function, **options)


class Kernel:
    """A function that is compiled on first use, is cached on disk and releases the GIL.

    It may call other kernels, and allocates no arrays. Python handles Ctrl-C only between calls,
    so callers divide long computations into calls of under a second.

    Args:
        function: The Python function to compile.
        max_interpreted_size: Importing numba takes half a second, and compiling longer. So the
            first calls in a process are interpreted if no array has more elements than this.
        max_interpreted_calls: The maximum number of interpreted calls. Later calls are compiled.
        options: Further options for `numba.njit`.
    """

    is_numba_loaded = False

    def __init__(
        self,
        function: Callable[..., object],
        max_interpreted_size: int = 0,
        max_interpreted_calls: int = 1,
        **options: Any,
    ) -> None:
        self.function = function
        self.options = NUMBA_OPTIONS | options
        self.max_interpreted_size = max_interpreted_size
        self.remaining_interpreted_calls = max_interpreted_calls if max_interpreted_size else 0
        update_wrapper(self, function)

    def __call__(self, *arguments: object) -> Any:
        if self.remaining_interpreted_calls > 0 and not Kernel.is_numba_loaded:
            self.remaining_interpreted_calls -= 1
            arrays = (argument for argument in arguments if isinstance(argument, np.ndarray))
            if all(array.size <= self.max_interpreted_size for array in arrays):
                with np.errstate(all="ignore"):
                    return self.interpreted(*arguments)
        return self.compiled(*arguments)

    @cached_property
    def interpreted(self) -> FunctionType:
        """The Python function, bound to the interpreted version of each kernel that it calls."""
        return self._bind_callees(lambda callee: callee.interpreted)

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        """The numba dispatcher."""
        import numba

        Kernel.is_numba_loaded = True
        function = self._bind_callees(lambda callee: callee.linkable)
        # numba invalidates its cache only when the kernel's source file changes. It names the
        # cache file after the function, so the fingerprint covers callees in other files.
        function.__qualname__ += f"_{self._fingerprint}"
        try:
            return numba.njit(function, cache=True, **self.options)
        except RuntimeError:  # Neither the package nor the user's cache directory is writable.
            return numba.njit(function, **self.options)

    @cached_property
    def linkable(self) -> Callable[..., Any]:
        """The dispatcher that compiled kernels call. It needs no Python wrapper or cache file.

        Its code is cached as part of each caller. `register_jitable` would compile it again for
        each combination of the callers' options.
        """
        import numba

        if "compiled" in vars(self):  # Python has called this kernel too, so reuse its code.
            return self.compiled
        function = self._bind_callees(lambda callee: callee.linkable)
        options: dict[str, Any] = self.options | {"no_cpython_wrapper": True}
        return numba.njit(function, **options)

    @property
    def _referenced_globals(self) -> dict[str, object]:
        """The kernels and constants that the function refers to."""
        scope = self.function.__globals__
        return {name: scope[name] for name in self.function.__code__.co_names if name in scope}

    @cached_property
    def _fingerprint(self) -> str:
        """A digest of the source, options, named tuple fields, constants and callees."""
        parts: list[object] = [inspect.getsource(self.function), NUMBA_OPTIONS]
        for annotation in self.function.__annotations__.values():
            parts.append(getattr(annotation, "_fields", None))
        for value in self._referenced_globals.values():
            if isinstance(value, Kernel):
                parts.append(value._fingerprint)
            elif isinstance(value, int | float | np.generic):
                parts.append(value)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]

    def _bind_callees(self, get_version: Callable[[Kernel], object]) -> FunctionType:
        """Copy the function, replacing each kernel that it calls by `get_version(kernel)`."""
        callees = {
            name: get_version(value)
            for name, value in self._referenced_globals.items()
            if isinstance(value, Kernel)
        }
        return FunctionType(self.function.__code__, self.function.__globals__ | callees)
