"""The coverage of 95% bootstrap intervals for a mean, on simulated autocorrelated data.

Run it as: python -m benchmarks.coverage
"""

import numpy as np

import splitgeo as sg
from splitgeo.base.progress import track_progress
from splitgeo.datasets.fields import GaussianField

LANDSCAPES, PLOTS, RESAMPLES = 400, 1000, 400
EXTENT, RANGE, NOISE = 200.0, 20.0, 0.5
BLOCK_SIZES = (None, 10, 20, 40)


def check_coverage(seed):
    """Whether each interval holds the process's mean, and this landscape's own."""
    random = np.random.default_rng(seed)
    field = GaussianField(RANGE, EXTENT, random_state=random)
    xy = random.uniform(0, EXTENT, (PLOTS, 2))
    values = field(*xy.T) + random.normal(0, NOISE, PLOTS)
    landscape_mean = field(*np.mgrid[0.5:EXTENT, 0.5:EXTENT].reshape(2, -1)).mean()
    for size in BLOCK_SIZES:
        space = {} if size is None else {"blocks": sg.SquareGrid(size), "geometry": xy}
        low, high = sg.bootstrap_interval(
            values, np.mean, n_resamples=RESAMPLES, random_state=seed, **space
        )
        yield low <= 0 <= high, low <= landscape_mean <= high


if __name__ == "__main__":
    fractions = np.mean(
        [list(check_coverage(seed)) for seed in track_progress(range(LANDSCAPES), "Landscapes")],
        axis=0,
    )
    print("| Resampled | The process's mean | This landscape's mean |\n| --- | --: | --: |")
    for size, (process, landscape) in zip(BLOCK_SIZES, fractions, strict=True):
        print(f"| {f'{size} km blocks' if size else 'Rows'} | {process:.0%} | {landscape:.0%} |")
