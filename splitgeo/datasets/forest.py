"""A simulated landscape, with a forest inventory and the records of a species."""

import math

import geopandas as gpd
import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats
from splitgeo.base.errors import check_limit
from splitgeo.base.options import check_choice, check_count, resolve_seed
from splitgeo.datasets.fields import GaussianField

MAX_SIMULATED_ROWS = 20_000_000
CRS = 32610
WEST = 550_000
SOUTH = 5_100_000
EXTENT = 100_000
STAND_WIDTH = 2_500
CLUSTER_COUNT = 25
CLUSTER_SPREAD = 1_000
FIRST_YEAR = 2010
CYCLE_YEARS = 5
FOREST_TYPES = ["non-forest", "broadleaf", "mixed", "conifer"]
PREDICTORS = ("elevation", "temperature", "precipitation", "slope", "greenness")
YEARLY_GROWTH = 0.01
VISITS_PER_RECORD = 50


def make_forest(
    n_plots: int = 5000, *, sampling: str = "random", n_visits: int = 1, random_state: int = 0
) -> gpd.GeoDataFrame:
    """A simulated forest inventory of a square 100 km across.

    Biomass depends on the predictors, and also on soil fertility and stand age, which vary in
    space and are not in the table. A model can learn those only from plots nearby, so random folds
    are optimistic on a clustered sample.

    The landscape depends on `random_state` alone. A dense regular sample with the same seed is
    therefore the ground truth for any other sample.

    Args:
        n_plots: The number of plots.
        sampling: `"regular"` (a grid), `"random"`, or `"clustered"` (25 tight clusters).
        n_visits: The number of measurements of each plot, five years apart.
        random_state: The seed.

    Returns:
        `n_plots * n_visits` points in EPSG:32610, in meters. The columns are `plot_id`, `stand` and
        `year`; the predictors `elevation` (m), `temperature` (°C), `precipitation` (mm), `slope`
        (degrees) and `greenness` (0 to 1); and the targets `forested` (bool), `forest_type` and
        `biomass` (t/ha, and exactly 0 off forest).

    See also:
        `make_forest_rasters` for the same landscape as rasters, and `write_forest` for files.

    Examples:
        >>> plots = make_forest(200, sampling="clustered", n_visits=3)
        >>> len(plots), plots["plot_id"].nunique()
        (600, 200)
    """
    check_count("n_plots", n_plots)
    check_count("n_visits", n_visits, maximum=100)
    check_choice("sampling", sampling, SAMPLING_DESIGNS)
    n_rows = int(n_plots) * int(n_visits)
    check_limit(n_rows, MAX_SIMULATED_ROWS, "simulated rows", "Request fewer plots or visits.")
    seed = resolve_seed(random_state)
    plot_rng = np.random.default_rng(seed).spawn(2)[1]

    x, y = SAMPLING_DESIGNS[sampling](n_plots, plot_rng)
    plot = np.repeat(np.arange(n_plots), n_visits)
    visit = np.tile(np.arange(n_visits), n_plots)
    year = FIRST_YEAR + plot_rng.integers(CYCLE_YEARS, size=n_plots)[plot] + CYCLE_YEARS * visit
    landscape = simulate_landscape(x, y, seed).iloc[plot].reset_index(drop=True)
    # A plot has a random effect that it keeps from visit to visit, and each visit adds an error.
    noise = plot_rng.normal(0, 0.08, n_plots)[plot] + plot_rng.normal(0, 0.04, n_rows)
    landscape["biomass"] *= (1 + YEARLY_GROWTH * (year - FIRST_YEAR)) * np.exp(noise)
    return gpd.GeoDataFrame(
        {"plot_id": plot, "stand": landscape.pop("stand"), "year": year, **landscape},
        geometry=gpd.points_from_xy(WEST + x, SOUTH + y, crs=CRS)[plot],
    )


def make_species(
    n_presences: int = 300,
    n_background: int = 3000,
    *,
    sampling: str = "random",
    random_state: int = 0,
) -> gpd.GeoDataFrame:
    """Simulated records of a species in the landscape of `make_forest`, with background points.

    The species lives in cool, wet forest of high biomass. Biomass is not in the table, so part of
    the habitat can be learned only from records nearby.

    Args:
        n_presences: The number of records.
        n_background: The number of background points, which are spread at random.
        sampling: The design of the survey visits, as in `make_forest`.
        random_state: The seed.

    Returns:
        Points in EPSG:32610, with the predictors of `make_forest` and `present`, which is 1 for a
        record and 0 for background.

    See also:
        `make_forest_rasters`, whose layer `"suitability"` is the true habitat.

    Examples:
        >>> make_species(50, 200)["present"].value_counts().to_dict()
        {0: 200, 1: 50}
    """
    check_count("n_presences", n_presences, maximum=MAX_SIMULATED_ROWS // VISITS_PER_RECORD)
    check_count("n_background", n_background, minimum=0, maximum=MAX_SIMULATED_ROWS)
    check_choice("sampling", sampling, SAMPLING_DESIGNS)
    seed = resolve_seed(random_state)
    rng = np.random.default_rng(seed).spawn(3)[2]

    n_visited = VISITS_PER_RECORD * n_presences
    x, y = np.hstack(
        [SAMPLING_DESIGNS[sampling](n_visited, rng), _sample_random(n_background, rng)]
    )
    landscape = simulate_landscape(x, y, seed)
    probability = compute_suitability(landscape)[:n_visited]
    presences = rng.choice(n_visited, n_presences, replace=False, p=probability / probability.sum())
    rows = np.append(presences, np.arange(n_visited, len(landscape)))
    return gpd.GeoDataFrame(
        landscape.loc[rows, list(PREDICTORS)].assign(present=(rows < n_visited).astype(int)),
        geometry=gpd.points_from_xy(WEST + x[rows], SOUTH + y[rows], crs=CRS),
    ).reset_index(drop=True)


def compute_suitability(landscape: pd.DataFrame) -> Floats:
    """Return the simulated species' probability of presence in each row of `landscape`."""
    climate = (
        np.log(landscape["precipitation"] / 1200) / 0.3
        - ((landscape["temperature"] - 7) / 1.5) ** 2
    )
    return 1 / (1 + np.exp(-climate - (landscape["biomass"] - 200) / 40).to_numpy())


def simulate_landscape(x: Floats, y: Floats, seed: int) -> pd.DataFrame:
    """Return the simulated attributes at `x` and `y`, in meters from the southwest corner."""
    rng = np.random.default_rng(seed).spawn(1)[0]

    def simulate_field(range_km: float, model: str = "exponential") -> Floats:
        return GaussianField(range_km * 1000, EXTENT, model=model, random_state=rng)(x, y)

    relief = simulate_field(50)
    steepness = simulate_field(20)
    cover = simulate_field(20)
    warmth = -0.8 * relief + 0.6 * simulate_field(40, "gaussian")
    wetness = 0.4 * relief + 0.9 * simulate_field(40, "gaussian")
    fertility = simulate_field(20, "spherical")

    # Stands are the cells of a randomly warped grid.
    stands_across = EXTENT // STAND_WIDTH
    column, row = (
        np.clip(axis / STAND_WIDTH + 0.5 * simulate_field(15), 0, stands_across - 1).astype(int)
        for axis in (x, y)
    )
    stand = row * stands_across + column
    age = rng.standard_normal(stands_across**2)[stand]

    forested = 0.5 * wetness + 0.7 * cover + 0.4 * fertility > -0.8
    vigor = 0.25 * np.tanh(wetness) - 0.1 * warmth**2 - 0.1 * steepness + 0.15 * np.tanh(cover)
    forest_type = 1 + np.digitize(0.5 * age - warmth, [-0.6, 0.3])
    columns = {
        "stand": stand,
        "elevation": 800 * np.exp(0.35 * relief),
        "temperature": 8 + 2 * warmth,
        "precipitation": 1200 * np.exp(0.3 * wetness),
        "slope": 45 / (1 + np.exp(1 - 0.8 * steepness)),
        "greenness": 1 / (1 + np.exp(-0.5 - 0.7 * cover - 0.4 * simulate_field(15))),
        "forested": forested,
        "forest_type": pd.Categorical.from_codes(np.where(forested, forest_type, 0), FOREST_TYPES),
        "biomass": np.where(forested, 180 * np.exp(vigor + 0.2 * fertility + 0.08 * age), 0.0),
    }
    return pd.DataFrame(columns)


def _sample_regular(n_plots: int, rng: np.random.Generator) -> Floats:
    """Return cell centers, row by row. The last row is short unless the plots fill the grid."""
    n_columns = math.ceil(math.sqrt(n_plots))
    row, column = np.divmod(np.arange(n_plots), n_columns)
    return EXTENT * np.array([(column + 0.5) / n_columns, (row + 0.5) / (row[-1] + 1)])


def _sample_random(n_plots: int, rng: np.random.Generator) -> Floats:
    return rng.uniform(0, EXTENT, (2, n_plots))


def _sample_clustered(n_plots: int, rng: np.random.Generator) -> Floats:
    margin = 4 * CLUSTER_SPREAD
    centers = rng.uniform(margin, EXTENT - margin, (2, CLUSTER_COUNT))
    cluster = rng.integers(CLUSTER_COUNT, size=n_plots)
    return rng.normal(centers[:, cluster], CLUSTER_SPREAD).clip(0, EXTENT)


SAMPLING_DESIGNS = {
    "regular": _sample_regular,
    "random": _sample_random,
    "clustered": _sample_clustered,
}
