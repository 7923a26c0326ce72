"""A joblib backend for Dask that tolerates the loss of workers."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import joblib
from joblib.parallel import get_active_backend

from splitgeo.base.errors import import_optional


def on_dask(client: Any = None) -> AbstractContextManager[Any]:
    """Within this context, `evaluate` and scikit-learn's searches fit their models on Dask.

    It differs from `joblib.parallel_config(backend="dask")` in one respect. joblib stores each
    large argument on a single worker, and a search fails if that worker is lost. Here the
    scheduler stores it, so the data is still sent only once and the search continues.

    Args:
        client: A `distributed.Client`. By default, the current one.

    See also:
        `evaluate`; `make_splits` for a Dask frame.
    """
    client = client or import_optional("distributed", "dask", "Fitting on a cluster").get_client()
    return joblib.parallel_config(backend="dask", client=_DurableClient(client))


def use_durable_backend() -> AbstractContextManager[Any]:
    """Return `on_dask()` if joblib's Dask backend is active, and otherwise a null context."""
    client = getattr(get_active_backend()[0], "client", None)
    is_dask_client = type(client).__module__.startswith("distributed.")
    return on_dask(client) if is_dask_client else nullcontext()


class _DurableClient:
    """A client that scatters data as a task, which the scheduler can rerun on any worker."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    async def scatter(self, data: Any, **options: Any) -> Any:
        return self._client.submit(partial(_get_data, data), pure=False)


def _get_data(data: Any) -> Any:
    return data
