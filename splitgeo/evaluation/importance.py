"""Cross-validated permutation importance (Brenning 2012)."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.parallel import Parallel, delayed

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import MAX_REPEATS, InputError, InputTypeError, format_values
from splitgeo.base.joblib_backend import use_durable_backend
from splitgeo.base.options import check_count
from splitgeo.base.progress import track_progress
from splitgeo.base.values import is_geometry_dtype
from splitgeo.core.partition import Partition
from splitgeo.cross_validation.fitting import FitSpec, FoldResult
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.permutation import iterate_permutations
from splitgeo.cross_validation.scorers import Score
from splitgeo.data.containers import Container, to_container
from splitgeo.evaluation.estimates import ScoreEstimates
from splitgeo.evaluation.paired_comparison import compute_paired_margins
from splitgeo.evaluation.plot_table import PlottableFrame

type FeatureGroup = Hashable | Sequence[Hashable]
type FeatureGroups = Mapping[Hashable, FeatureGroup] | Sequence[FeatureGroup]

#: The default `n_repeats` gives MIN_PREDICTIONS predictions, but is at most MAX_DEFAULT_REPEATS.
MIN_PREDICTIONS = 10_000
MAX_DEFAULT_REPEATS = 10


def compute_permutation_importance(
    out_of_fold: OutOfFoldResult,
    score: Score,
    features: FeatureGroups | None,
    n_repeats: int | None,
    random_state: int,
    n_jobs: int | None,
) -> PlottableFrame:
    """Compute how much `score` worsens when each feature, or group of features, is permuted."""
    state = out_of_fold.state
    spec = replace(out_of_fold.spec, scores=[score])
    if spec.has_precomputed_kernel:
        raise InputError(
            "A precomputed kernel has no features to shuffle.", "Pass the features as X."
        )
    groups = _resolve_feature_groups(to_container(spec.X), features)
    if n_repeats is None:
        n_repeats = min(MIN_PREDICTIONS // len(out_of_fold.outputs.rows) + 1, MAX_DEFAULT_REPEATS)
    check_count("n_repeats", n_repeats, maximum=MAX_REPEATS)
    rng = np.random.default_rng(random_state)
    column_groups = [[], *groups.values()]  # The empty group gives the baseline.

    def build_task(split_index: int, fold: FoldResult) -> object:
        # A spatial block of test rows is too homogeneous, so values are drawn from all rows.
        donors = rng.choice(out_of_fold.unlocked_rows, n_repeats * len(fold.outputs.rows))
        partition = state.get_source_partition(split_index)
        return delayed(_predict_permuted)(spec, fold.model, partition, donors, column_groups)

    split_indices = track_progress(state.split_indices, "Shuffling")
    with use_durable_backend():
        results = Parallel(n_jobs)(map(build_task, split_indices, out_of_fold.folds, strict=False))
    baseline, *permuted = (
        ScoreEstimates(OutOfFoldResult(state, spec, list(folds)), score)
        for folds in zip(*results, strict=True)
    )
    permuted_keys = [score.compute_rank_key(estimates.test_score) for estimates in permuted]
    importance = score.compute_rank_key(baseline.test_score) - np.array(permuted_keys)
    if score.is_signed:
        # Shared errors do not cancel between absolute values of unknown sign, so margins add.
        widths = np.array([np.ptp(estimates.cv_interval) for estimates in permuted])
        margin = (widths + np.ptp(baseline.cv_interval)) / 2
    else:
        margin = compute_paired_margins(baseline, permuted)
    table = pd.DataFrame(
        {"importance": importance, "low": importance - margin, "high": importance + margin},
        pd.Index(list(groups), name="feature", tupleize_cols=False),
    )
    table = table.sort_values("importance", ascending=False, kind="stable")
    label = f"absolute {score.label}" if score.is_signed else score.label
    if score.is_signed or score.sign < 0:
        label = f"neg_{label}"  # Importance is a decrease in the negated error.
    return PlottableFrame.from_frame(table, "draw_importance", label)


def _predict_permuted(
    spec: FitSpec,
    model: BaseEstimator | None,
    partition: Partition,
    donors: Ints,
    column_groups: list[list[int]],
) -> list[FoldResult]:
    """Predict one split once for each group of columns, which is taken from `donors`."""
    if model is None:
        model = spec.fit(partition.train)
    X = to_container(spec.X)
    rows = np.resize(partition.scored, len(donors))
    permutations = iterate_permutations(X, rows, donors, column_groups)
    return [spec.predict_fold(model, rows, permuted) for permuted in permutations]


def _resolve_feature_groups(
    X: Container, features: FeatureGroups | None
) -> dict[Hashable, list[int]]:
    """Map the label of each group to the indices of the columns that are permuted together."""
    dtypes = X.take(np.arange(1)).to_frame().dtypes
    names = list(dtypes.index)
    if features is None:
        return {
            name: [index]
            for index, (name, dtype) in enumerate(dtypes.items())
            if not is_geometry_dtype(dtype)
        }
    if isinstance(features, str) or len(features) == 0:
        raise InputTypeError(
            f"features={features!r} lists no features.",
            'Pass a list of names, or a dict of groups such as {"location": ["x", "y"]}.',
        )
    groups = {}
    items = features.items() if isinstance(features, Mapping) else enumerate(features)
    for label, group in items:
        members = list(group) if np.ndim(group) else [group]  # type: ignore[arg-type]
        unknown = [name for name in members if name not in names]
        if unknown:
            raise InputError(
                f"features names {format_values(unknown)}, which the model was not given.",
                f"Its features are: {format_values(names, 25)}.",
            )
        if not isinstance(features, Mapping):
            label = members[0] if len(members) == 1 else " + ".join(map(str, members))
        groups[label] = [names.index(name) for name in members]
    return groups
