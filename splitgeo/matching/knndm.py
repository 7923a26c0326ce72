"""k-fold nearest-neighbor distance matching (Linnenbrink et al. 2024), with a local search."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import InputError, warn
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_count, check_size, count_held_out_rows
from splitgeo.base.tags import Facts
from splitgeo.core.plan import Plan
from splitgeo.core.splitter import Splitter
from splitgeo.core.units import Units
from splitgeo.data.strata import check_stratify, read_strata
from splitgeo.data.table import Table
from splitgeo.matching.knndm_search import FoldSizeConstraints, KNNDMSearch
from splitgeo.matching.prediction_task import build_task, check_task_options, get_task_facts

MAX_FOLDS = 100


@dataclass(repr=False, eq=False)
class KNNDM(Splitter):
    """Folds whose test-to-training distances match the distances from the domain to the samples.

    Clusters of rows are assigned to folds, and then moved between folds to improve the match.
    Samples that are no more clustered than the domain get random folds, which the result's repr
    reports. Groups are never split. Without groups, rows at one location are assigned together.

    Args:
        domain: Where predictions will be made: points, polygons, a raster, or
            (west, south, east, north) bounds in the data's CRS.
        n_splits: The number of folds.
        max_fold_share: The maximum fraction of the rows in one fold. The minimum is
            `0.5 / n_splits`.
        test_size: A fraction or a row count, to make one holdout split instead of folds. The test
            set's size is within 10% of it.
        features: Match distances in the space of these columns, standardized, instead of
            geographic distances. The domain must have them too, as columns or bands.
        stratify: Put every class of `y` in every fold, if it has enough rows. `y` is read as for
            `KFold`.
        focus: The one class of `y` whose distances are matched, such as the presences.
        coords: The x and y columns, for data that is not a GeoDataFrame.
        crs: The CRS of `coords`, or of an array passed as `geometry`.
        random_state: The seed.

    See also:
        `NNDM`, `recommend`, `audit`. The method is that of Linnenbrink et al. (2024).

    Examples:
        >>> import splitgeo as sg
        >>> plots = sg.datasets.make_forest(200, sampling="clustered")
        >>> len(sg.make_splits(plots, KNNDM(plots.total_bounds, 5)))
        5
    """

    domain: object
    n_splits: int = 10
    _: KW_ONLY
    max_fold_share: float = 0.5
    test_size: float | None = None
    features: Sequence[str] | None = None
    stratify: bool | str | int = False
    focus: object = None
    coords: Sequence[Hashable] | None = None
    crs: object = None
    random_state: int = 0

    def check_options(self) -> None:
        check_task_options(self)
        check_count("n_splits", self.n_splits, minimum=2, maximum=MAX_FOLDS)
        check_stratify(self.stratify)
        fraction = self.max_fold_share
        if not isinstance(fraction, Real) or not 1 / self.n_splits <= fraction < 1:
            option = Option("max_fold_share", fraction)
            raise InputError(
                Message(t"{option} is not possible with {self.n_splits} folds."),
                f"Pass a fraction of at least 1/{self.n_splits} and below 1.",
            )
        if self.test_size is not None:
            check_size("test_size", self.test_size)
            if (self.n_splits, fraction) != (KNNDM.n_splits, KNNDM.max_fold_share):
                raise InputError(
                    Message(
                        t"{Option('test_size', self.test_size)} makes one holdout split, so the "
                        t"number and the maximum size of folds have no effect."
                    ),
                    "Pass one or the other.",
                )

    def facts(self) -> Facts:
        return replace(get_task_facts(self), seed=self.random_state)

    def known_n_splits(self) -> int:
        return self.n_splits if self.test_size is None else 1

    def plan(self, table: Table) -> Plan:
        task = build_task(self, table)
        if self.test_size is None:
            constraints = FoldSizeConstraints(self.n_splits, self.max_fold_share)
        else:
            (n_test,) = count_held_out_rows(table.n_rows, test_size=self.test_size)
            constraints = FoldSizeConstraints(n_folds=2, max_fold_share=1, n_test=n_test)
        strata = read_strata(table.y, self.stratify)
        search = KNNDMSearch(task, constraints, strata, self.random_state)
        folds = search.find_best_folds()
        plan = Plan.of(
            search.build_partitions(folds),
            Units.from_table(task.table),
            kind="folds" if self.test_size is None else "holdout",
            strata=strata,
            notes=(*task.notes, *_generate_notes(search, folds)),
        )
        return task.attach_layout(plan)


def _generate_notes(search: KNNDMSearch, folds: Ints) -> Iterator[str]:
    task = search.task
    if not search.is_clustered:
        yield "The samples are no more clustered than the domain, so the folds are random."
    else:
        distances = search.compute_test_distances(folds)
        if task.target.is_matched_by(distances):
            mismatch = task.points.format(task.target.compute_mismatch(distances))
            yield (
                "The folds match the domain: their test distances differ from the domain's "
                f"distances to the samples by {mismatch} on average."
            )
        else:
            comparison = task.target.format_comparison(distances, task.points.format)
            yield f"No folds were found that match the domain. {comparison}."
    if not search.has_valid_sizes(folds):
        sizes = search.compute_fold_sizes(folds)[search.constraints.first_test_fold :, 0].astype(
            int
        )
        note = Message(
            t"The {search.units.noun}s are too uneven to meet the limits on fold size: the test "
            t"sets have from {sizes.min():,} to {sizes.max():,} rows. Use fewer folds, or a larger "
            t"{Option('max_fold_share', python='max_fold_share')}."
        )
        warn(note)
        yield note
