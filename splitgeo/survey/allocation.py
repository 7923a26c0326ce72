"""Allocation of a sample size to strata."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, check_limit, format_count, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_count

#: A variance cannot be estimated from fewer units.
MIN_STRATUM_SAMPLE_SIZE = 2
MAX_SAMPLE_SIZE = 10_000_000


def parse_sample_size(sample_size: object) -> int | dict:
    """Validate a total, a mapping or a plan, and return the total or a dict by stratum."""
    if isinstance(sample_size, pd.DataFrame):
        if "sample_size" not in sample_size:
            raise InputError(
                "The table passed as sample_size has no column 'sample_size'.",
                "Pass the result of plan_sample, a dict by stratum, or a total.",
            )
        plan = sample_size.set_index("stratum") if "stratum" in sample_size else sample_size
        sample_size = plan["sample_size"]
    if isinstance(sample_size, Mapping | pd.Series):
        sizes = dict(sample_size.items())
        for label, size in sizes.items():
            check_count(f"sample_size[{label!r}]", size, MIN_STRATUM_SAMPLE_SIZE)
        check_limit(sum(map(int, sizes.values())), MAX_SAMPLE_SIZE, "sample units", "Draw fewer.")
        return sizes
    check_count("sample_size", sample_size, maximum=MAX_SAMPLE_SIZE)
    return int(sample_size)  # type: ignore[call-overload]


def resolve_sample_sizes(sample_size: int | dict, strata: pd.DataFrame) -> pd.Series:
    """Return the sample size of each row of `strata`, from the result of `parse_sample_size`."""
    validate_unit_counts(strata)
    if isinstance(sample_size, dict):
        sizes = align_to_strata("sample_size", sample_size, strata.index)
        for (label, unit_count), size in zip(strata["unit_count"].items(), sizes, strict=True):
            maximum = int(min(unit_count, MAX_SAMPLE_SIZE))
            check_count(f"sample_size[{label!r}]", size, MIN_STRATUM_SAMPLE_SIZE, maximum)
        return pd.Series(sizes, strata.index, dtype=int)
    _validate_total(sample_size, strata)
    return pd.Series(allocate_total(sample_size, get_default_weights(strata), strata), strata.index)


def align_to_strata(name: str, values: Mapping, labels: pd.Index) -> list:
    """Return the value for each of `labels`. The keys of `values` must be exactly `labels`."""
    hint = f"Pass one value for each stratum: {format_values(labels, 20)}."
    unknown_labels = [label for label in values if label not in labels]
    if unknown_labels:
        raise InputError(
            f"{name} names strata with no units: {format_values(unknown_labels)}.", hint
        )
    missing_labels = [label for label in labels if label not in values]
    if missing_labels:
        raise InputError(f"{name} omits the strata {format_values(missing_labels)}.", hint)
    return [values[label] for label in labels]


def get_default_weights(strata: pd.DataFrame) -> Floats:
    """Return the weights of square-root allocation.

    It lies between proportional allocation, which suits overall estimates, and equal allocation,
    which suits estimates for each stratum.
    """
    return np.sqrt(strata["area"].to_numpy(dtype=float))


def validate_unit_counts(strata: pd.DataFrame) -> None:
    """Raise InputError if a stratum has too few units for `assess_map` to estimate a variance."""
    labels = strata.index[strata["unit_count"] < MIN_STRATUM_SAMPLE_SIZE]
    if len(labels):
        raise InputError(
            f"The strata {format_values(labels)} have only one unit in the population. A variance "
            f"needs at least {MIN_STRATUM_SAMPLE_SIZE} in every stratum.",
            "Merge each into a similar stratum.",
        )


def allocate_total(total: int, weights: Floats, strata: pd.DataFrame) -> Ints:
    """Divide `total` in proportion to positive `weights`, within each stratum's size limits."""
    max_sizes = strata["unit_count"].to_numpy(dtype=float)

    def compute_quotas(log_scale: float) -> Floats:
        return np.clip(np.exp(log_scale) * weights, MIN_STRATUM_SAMPLE_SIZE, max_sizes)

    bracket = np.log([0.5 / weights.max(), 2 * total / weights.min()])
    quotas = compute_quotas(brentq(lambda value: compute_quotas(value).sum() - total, *bracket))
    sizes = np.floor(quotas).astype(np.intp)
    largest_remainders = np.argsort(sizes - quotas, kind="stable")
    sizes[largest_remainders[: total - sizes.sum()]] += 1
    return sizes


def _validate_total(total: int, strata: pd.DataFrame) -> None:
    option = Option("sample_size", total)
    min_total = MIN_STRATUM_SAMPLE_SIZE * len(strata)
    if total < min_total:
        raise InputError(
            Message(
                t"{option} is too small: a variance needs {MIN_STRATUM_SAMPLE_SIZE} units in each "
                t"stratum, and the stratum count is {len(strata):,}."
            ),
            f"Draw at least {min_total:,} units, or use fewer strata.",
        )
    unit_count = strata["unit_count"].sum()
    if total > unit_count:
        raise InputError(
            Message(t"{option} exceeds the population's {format_count(int(unit_count), 'unit')}."),
            "Units are drawn without replacement: draw fewer.",
        )
