"""Simulated landscapes, on which a model's true error is known, and ways to sample them."""

import geopandas as gpd
import numpy as np

from splitgeo.datasets.fields import GaussianField

EXTENT = 100_000
CRS = 32610
WEST, SOUTH = 450_000, 5_000_000
RANGES = {"short": 15_000, "long": 50_000}
ACROSS = 15
N_SAMPLES = ACROSS**2
PREDICTORS = [f"p{number}" for number in range(6)]


def sample_grid(rng):
    """A grid with a random origin, as in a forest inventory."""
    steps = np.indices((ACROSS, ACROSS)).reshape(2, -1)
    return (steps + rng.random((2, 1))) * EXTENT / ACROSS


def sample_random(rng, count=N_SAMPLES):
    return rng.uniform(0, EXTENT, (2, count))


def sample_clusters(rng, n_clusters, radius):
    """Equal numbers of plots in discs. A plot beyond the edge is mirrored back."""
    centres = np.repeat(sample_random(rng, n_clusters), N_SAMPLES // n_clusters, axis=1)
    angles = rng.uniform(0, 2 * np.pi, N_SAMPLES)
    offsets = radius * np.sqrt(rng.random(N_SAMPLES)) * np.array([np.cos(angles), np.sin(angles)])
    return EXTENT - np.abs(EXTENT - np.abs(centres + offsets))


PATTERNS = {
    "regular": sample_grid,
    "random": sample_random,
    "weak clusters": lambda rng: sample_clusters(rng, 25, 6_000),
    "strong clusters": lambda rng: sample_clusters(rng, 15, 2_500),
}


def make_geodataframe(columns, east, north):
    """A GeoDataFrame of columns at these locations in the square."""
    points = gpd.points_from_xy(WEST + east, SOUTH + north, crs=CRS)
    return gpd.GeoDataFrame({**columns, "east": east, "north": north}, geometry=points)


class Landscape:
    """An outcome that depends on four of six predictors, on a field not measured, and on noise."""

    def __init__(self, correlation_range, rng):
        self.rng = rng
        self.fields = [GaussianField(correlation_range, EXTENT, random_state=rng) for _ in range(7)]

    def at(self, east, north):
        *p, hidden = (field(east, north) for field in self.fields)
        signal = p[0] + np.sin(1.5 * p[1]) + 0.5 * p[2] * p[3]
        amount = signal + 0.8 * hidden + self.rng.normal(0, 0.3, len(east))
        columns = dict(zip(PREDICTORS, p, strict=True)) | {"amount": amount, "present": amount > 0}
        return make_geodataframe(columns, east, north)


def simulate_transfer_landscape(rng, across):
    """A grid of cells after Roberts et al. (2017), the design that Mahoney et al. (2023) used.

    A species follows food, warmth, rain and two soil fields, one of them not measured. Water
    limits it, and disease strikes the wettest 5% for their warmth. Four predictors have no effect.
    """
    east, north = np.indices((across, across)).reshape(2, -1) * EXTENT / (across - 1)

    def standardize(values):
        return (values - values.mean()) / values.std()

    def field(model):
        # Their scales of 0.1 and 0.3, as the distances at which correlation falls to 5%.
        correlation_range = EXTENT * (0.3 if model == "exponential" else 0.3 * np.sqrt(3))
        return standardize(
            GaussianField(correlation_range, EXTENT, model=model, random_state=rng)(east, north)
        )

    hidden, rain, soil, *rough = (field("exponential") for _ in range(5))
    warmth, *smooth = (field("gaussian") for _ in range(3))
    food = standardize(hidden + rain + warmth + rain * warmth)
    preference = standardize(np.exp(-(warmth**2) / 4)) + standardize(np.exp(-(rain**2) / 4))
    amount = np.minimum(
        standardize(hidden + food + preference + soil), standardize(rain / (warmth + 273))
    )
    shift = -np.floor(min(rain.min(), warmth.min()))
    wetness = (rain + shift) / (warmth + shift)
    amount[wetness >= np.quantile(wetness, 0.95)] = amount.min()
    predictors = {f"p{n}": p for n, p in enumerate([rain, warmth, soil, *rough, *smooth])}
    return make_geodataframe(predictors | {"amount": amount}, east, north)
