"""Formatting numbers for reports, without scientific notation."""

import math

MAX_DECIMALS = 12


def format_number(value: float, significant_digits: int = 3) -> str:
    """Format `value` with all its integer digits and at least `significant_digits`.

    >>> format_number(130680.2), format_number(0.00001234), format_number(2.5)
    ('130,680', '0.0000123', '2.5')
    """
    text = format_decimals(value, count_decimals(abs(value), significant_digits))
    return text.rstrip("0").removesuffix(".") if "." in text else text


def format_decimals(value: float, decimals: int) -> str:
    """Format `value` with thousands separators, or NaN as "n/a"."""
    return "n/a" if math.isnan(value) else f"{value:z,.{decimals}f}"


def format_interval(
    estimate: float, low: float, high: float, decimals: int, prefix: str = ""
) -> str:
    """Format `estimate`, followed in parentheses by `prefix` and the interval, unless it is NaN."""
    text = format_decimals(estimate, decimals)
    if math.isnan(estimate) or math.isnan(low):
        return text
    return f"{text} ({prefix}{format_decimals(low, decimals)} to {format_decimals(high, decimals)})"


def count_decimals(value: float, significant_digits: int) -> int:
    """Return the number of decimals that shows `significant_digits` of a positive `value`.

    >>> count_decimals(0.0123, 2), count_decimals(4567, 2)
    (3, 0)
    """
    if not 0 < value < math.inf:
        return 0
    return min(max(significant_digits - 1 - math.floor(math.log10(value)), 0), MAX_DECIMALS)
