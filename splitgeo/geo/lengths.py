"""Parsing and formatting of lengths such as "6.4 km"."""

import math
import re
from numbers import Real

import pyproj

from splitgeo.base.errors import InputError, InputTypeError
from splitgeo.base.messages import Message, Option

Length = str | float

METERS_PER_UNIT = {
    name: meters
    for names, meters in [
        ("m metre metres meter meters", 1.0),
        ("km kilometre kilometres kilometer kilometers", 1000.0),
        ("cm", 0.01),
        ("mi mile miles", 1609.344),
        ("ft foot feet", 0.3048),
        ("yd yard yards", 0.9144),
        ("nmi", 1852.0),
    ]
    for name in names.split()
}
METERS_PER_DEGREE = 111_195.0
SET_CRS_HINT = Message(t"Set one, with {Option('crs', python='data.set_crs(...) or crs=')}")
_LENGTH_PATTERN = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-z]*)")


def parse_length(name: str, length: object, *, positive: bool = False) -> tuple[float, bool]:
    """Parse the value of the option `name`.

    Returns:
        The number, converted to meters if `length` has a unit, and whether it has a unit.

    >>> parse_length("buffer", "6.4 km"), parse_length("buffer", 30)
    ((6400.0, True), (30.0, False))
    """
    hint = 'Pass a number and a unit, such as "6.4 km", "500 m", "2 mi" or "300 ft".'
    option = Option(name, length)
    if isinstance(length, str):
        match = _LENGTH_PATTERN.fullmatch(length.strip().lower())
        if not match or (match[2] and match[2] not in METERS_PER_UNIT):
            raise InputError(Message(t"{option} is not a length."), hint)
        number = float(match[1]) * METERS_PER_UNIT.get(match[2], 1.0)
        has_unit = bool(match[2])
    elif isinstance(length, Real) and not isinstance(length, bool):
        number = float(length)
        has_unit = False
    else:
        raise InputTypeError(Message(t"{option} is not a length."), hint)
    if not math.isfinite(number) or number < 0 or (positive and number == 0):
        rule = "positive" if positive else "non-negative"
        raise InputError(Message(t"{option} must be finite and {rule}."), hint)
    return number, has_unit


def resolve_length(name: str, length: object, crs: pyproj.CRS | None) -> float:
    """Convert a length to meters or, without a CRS, to coordinate units. Raise if ambiguous."""
    number, has_unit = parse_length(name, length)
    if number == 0 or (crs is not None and has_unit) or (crs is None and not has_unit):
        return number
    option = Option(name, length)
    if crs is None:
        raise InputError(
            Message(t"{option} has a unit, but the data has no CRS, so its units are unknown."),
            Message(t"{SET_CRS_HINT}, or pass a bare number in coordinate units."),
        )
    axis = crs.axis_info[0]
    if crs.is_geographic:
        crs_units = "degrees"
        suggestion = format_length(number * METERS_PER_DEGREE if number < 1 else number)
        alternative = ""
    elif axis.unit_conversion_factor != 1:
        crs_units = f"units of one {axis.unit_name}"
        if "foot" in axis.unit_name:
            suggestion = f"{number:g} ft"
        else:
            suggestion = format_length(number * axis.unit_conversion_factor, digits=6)
        alternative = f' or "{number:g} m"'
    else:
        return number
    raise InputError(
        Message(t"{option} has no unit, and the data's CRS is in {crs_units}, so it is ambiguous."),
        Message(t"Add a unit, as in {make_length_option(name, suggestion)}{alternative}."),
    )


def make_length_option(name: str, length: Length) -> Option:
    """Return an `Option` that shows a string value in double quotes, as the manual does."""
    return Option(name, length, f'{name}="{length}"' if isinstance(length, str) else None)


def format_length(length: float, in_meters: bool = True, digits: int = 3) -> str:
    """Format a length to `digits` significant digits, with a unit if it is `in_meters`.

    >>> format_length(6400), format_length(30), format_length(0.25, in_meters=False)
    ('6.4 km', '30 m', '0.25')
    """
    rounded = float(f"{length:.{digits}g}")
    if not in_meters:
        return f"{rounded:.12g}"
    return f"{rounded / 1000:.12g} km" if rounded >= 1000 else f"{rounded:.12g} m"


def to_length(length: float, in_meters: bool) -> Length:
    """Convert a number to a valid length argument, with three significant digits.

    >>> to_length(6400, True), to_length(30.0, False)
    ('6.4 km', 30)
    """
    text = format_length(length, in_meters)
    if in_meters:
        return text
    return int(text) if text.isdigit() else float(text)


def round_down(length: float) -> float:
    """Truncate a length to two significant digits, for use in suggestions.

    >>> round_down(6499.0)
    6400.0
    """
    if length <= 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(length)) - 1)
    return float(f"{math.floor(length / step + 1e-9) * step:.2g}")
