"""Gaussian random fields that can be evaluated at any number of locations."""

import math
from collections.abc import Callable

import numpy as np

from splitgeo.base.arrays import Floats
from splitgeo.base.errors import InputError
from splitgeo.base.options import check_choice

#: The correlation at lag `h`, in units of the range. Each is 5% or less at `h = 1`.
CORRELATION_MODELS: dict[str, Callable[[Floats], Floats]] = {
    "exponential": lambda h: np.exp(-3 * h),
    "gaussian": lambda h: np.exp(-3 * h**2),
    "spherical": lambda h: np.where(h < 1, 1 - 1.5 * h + 0.5 * h**3, 0),
}
CELLS_PER_RANGE = 64
MAX_CELLS_ACROSS = 1024


class GaussianField:
    """One realization of a stationary field with mean 0 and variance 1, on [0, extent]².

    It is simulated on a grid by circulant embedding: on a torus the covariance matrix is diagonal
    in the Fourier basis, so white noise scaled by the root of the spectrum has that covariance.
    The torus is two ranges wider than the square, which decorrelates opposite edges. Interpolation
    is bilinear, so a value does not depend on where else the field is evaluated. That smooths
    away detail below one cell: 1/64 of the range, or 1/1024 of the extent if that is more.

    Args:
        correlation_range: The autocorrelation range, in the units of `extent`.
        extent: The side length of the square.
        model: `"exponential"` (rough), `"spherical"` or `"gaussian"` (smooth).
        random_state: A seed, or a generator to draw from.

    Examples:
        >>> field = GaussianField(20, 100, random_state=1)
        >>> field(np.array([0.0, 50.0]), np.array([100.0, 50.0])).shape
        (2,)
    """

    def __init__(
        self,
        correlation_range: float,
        extent: float,
        *,
        model: str = "exponential",
        random_state: int | np.random.Generator = 0,
    ) -> None:
        check_choice("model", model, CORRELATION_MODELS)
        if not (0 < correlation_range < math.inf and 0 < extent < math.inf):
            raise InputError(
                f"correlation_range={correlation_range!r} with extent={extent!r} is not allowed.",
                "Pass two positive, finite lengths.",
            )
        self.extent = extent
        self.cell_size = max(correlation_range / CELLS_PER_RANGE, extent / MAX_CELLS_ACROSS)
        torus_width = max(extent, 2 * correlation_range) + 2 * correlation_range
        # A multiple of 64 has small prime factors, which makes the FFT fast.
        grid_size = 64 * math.ceil(torus_width / self.cell_size / 64 + 1 / 32)
        lags = np.fft.fftfreq(grid_size) * grid_size * self.cell_size / correlation_range
        spectrum = np.fft.rfft2(CORRELATION_MODELS[model](np.hypot.outer(lags, lags))).real
        noise = np.random.default_rng(random_state).standard_normal((grid_size, grid_size))
        self.grid = np.fft.irfft2(np.fft.rfft2(noise) * np.sqrt(spectrum.clip(0)))

    def __call__(self, x: Floats, y: Floats) -> Floats:
        """Return the field's values at the coordinates `x` and `y`."""
        xy = np.array([x, y], dtype=float)
        if not ((xy >= 0) & (xy <= self.extent)).all():
            raise InputError(
                f"Coordinates from {xy.min():g} to {xy.max():g} exceed the field's extent.",
                f"Keep them between 0 and {self.extent:g}.",
            )
        xy /= self.cell_size
        corners = xy.astype(np.intp)
        i, j = corners
        u, v = xy - corners
        south = self.grid[i, j] * (1 - u) + self.grid[i + 1, j] * u
        north = self.grid[i, j + 1] * (1 - u) + self.grid[i + 1, j + 1] * u
        return south * (1 - v) + north * v
