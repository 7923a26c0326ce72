"""The study's tables, in Markdown."""

from functools import partial

import numpy as np
import pandas as pd

N_RESAMPLES = 200
OUR_SCHEMES = ["ours", "ours, locations only"]


def format_markdown(table):
    table = table.reset_index()
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def format_with_standard_error(rows, columns, statistic, form):
    """A statistic of the runs, and its standard error from resampling them.

    `statistic` takes an array for each of `columns`, and reduces the last axis.
    """
    # Trials with no surfaces share a landscape within a seed, so whole seeds are resampled.
    by_seed = "surface" not in rows
    units = list(rows.groupby("seed").indices.values()) if by_seed else np.arange(len(rows))
    draws = np.random.default_rng(0).choice(units, (N_RESAMPLES, len(units)))
    values = rows[columns].to_numpy(float).T
    error = np.std(statistic(*values[:, draws.reshape(N_RESAMPLES, -1)]))
    return f"{statistic(*values):{form}} ± {error:{form.lstrip('+')}}".replace("-", "−")


def format_median_bias(rows):
    return format_with_standard_error(rows, ["bias"], partial(np.nanmedian, axis=-1), "+.1f")


def format_median_error(rows):
    return format_with_standard_error(
        rows, ["bias"], lambda bias: np.nanmedian(np.abs(bias), axis=-1), ".1f"
    )


def make_percent_formatter(column):
    return lambda rows: format_with_standard_error(
        rows, [column], lambda values: 100 * np.nanmean(values, axis=-1), ".1f"
    )


def add_coverage(rows):
    """The rows that have an interval, with its coverage and relative width."""
    rows = rows.dropna(subset="low")
    covered = rows["truth"].between(rows["low"], rows["high"])
    return rows.assign(covered=covered, width=(rows["high"] - rows["low"]) / rows["truth"])


def format_error_ratio(rows, scheme, other, average):
    """One scheme's average error over another's, in the same runs."""
    runs = rows.pivot(index=["surface", "seed", "pattern"], columns="scheme", values="error")
    return format_with_standard_error(
        runs.reset_index(),
        [scheme, other],
        lambda errors, other_errors: average(errors, axis=-1) / average(other_errors, axis=-1),
        ".2f",
    )


def select_real_surfaces(rows):
    real = rows[rows["kind"] != "simulated"]
    return real if len(real) else rows


def add_overall_rows(rows):
    """The rows under their own design, and again under "all"."""
    return pd.concat([rows, rows.assign(pattern="all")], ignore_index=True)


def tabulate_by_design(title, rows, index, statistic):
    cells = {key: statistic(group) for key, group in rows.groupby([*index, "pattern"], sort=False)}
    table = pd.Series(cells).rename_axis([*index, "pattern"]).unstack()
    order = pd.MultiIndex.from_frame(rows[index].drop_duplicates())
    table = table.loc[
        order if len(index) > 1 else order.get_level_values(0), rows["pattern"].unique()
    ]
    return f"{title}\n\n{format_markdown(table)}"


def tabulate_error_ratios(rows):
    subsets = [("all", rows), *rows.groupby("pattern", sort=False), *rows.groupby("model")]
    ratios = {
        scheme: {
            name: format_error_ratio(group, scheme, "kNNDM", np.nanmedian)
            for name, group in subsets
        }
        for scheme in OUR_SCHEMES
    }
    yield "Our median error over kNNDM's"
    yield format_markdown(pd.DataFrame(ratios).rename_axis("runs"))


def tabulate_surfaces(rows):
    rows = rows[rows["scheme"].isin(["kNNDM", *OUR_SCHEMES])]
    groups = rows.groupby(["surface", "scheme"], sort=False)[["surface", "bias"]]
    for title, statistic in {
        "bias": format_median_bias,
        "absolute error": format_median_error,
    }.items():
        yield f"Median {title} in RMSE by surface, %"
        yield format_markdown(groups.apply(statistic).unstack())


def tabulate_map_errors(rows):
    estimates = rows.dropna(subset="estimate").assign(error=rows["bias"].abs())
    real = select_real_surfaces(estimates)
    yield f"{len(real[real['scheme'] == 'ours'])} runs on {real['surface'].nunique()} surfaces"
    yield tabulate_by_design(
        "Median absolute error in RMSE, %", add_overall_rows(real), ["scheme"], format_median_error
    )
    yield tabulate_by_design(
        "Median bias in RMSE, %", add_overall_rows(real), ["scheme"], format_median_bias
    )
    yield from tabulate_error_ratios(real)
    yield from tabulate_surfaces(estimates)
    intervals = add_overall_rows(add_coverage(real))
    yield tabulate_by_design(
        "Coverage of the 95% interval, %", intervals, ["scheme"], make_percent_formatter("covered")
    )
    yield tabulate_by_design(
        "Its mean width, % of the truth", intervals, ["scheme"], make_percent_formatter("width")
    )

    bounds = add_overall_rows(select_real_surfaces(rows.dropna(subset="all")))
    for column in ("all", "farthest", "highest"):
        title = f"Cells within their 90% prediction intervals, %: {column}"
        yield tabulate_by_design(title, bounds, ["scheme"], make_percent_formatter(column))
    bounds["width"] /= bounds["truth"]
    yield tabulate_by_design(
        "Their mean width, % of the RMSE", bounds, ["scheme"], make_percent_formatter("width")
    )
    layers = ["expected_error", "dissimilarity", "distance"]
    ranks = bounds.melt(["surface", "pattern"], layers, "layer", "rank").dropna()
    yield tabulate_by_design(
        "Rank correlation with the errors, %", ranks, ["layer"], make_percent_formatter("rank")
    )


def tabulate_class_scores(rows):
    rows = select_real_surfaces(rows).assign(error=(rows["estimate"] - rows["truth"]).abs())

    def compute_statistics(group):
        errors = group.groupby("scheme", sort=False)["error"].mean().map("{:.3f}".format).to_dict()
        ratios = {
            f"ours over {other}": format_error_ratio(group, "ours", other, np.nanmean)
            for other in ("pooled", "fold mean")
        }
        return (
            errors
            | ratios
            | {"coverage, %": make_percent_formatter("covered")(add_coverage(group))}
        )

    cells = {
        measure: compute_statistics(group) for measure, group in rows.groupby("measure", sort=False)
    }
    yield f"Mean absolute error in {len(rows.groupby(['surface', 'seed', 'pattern']))} runs"
    yield format_markdown(pd.DataFrame(cells).T.rename_axis("score"))
    yield tabulate_by_design(
        "Coverage, %", add_coverage(rows), ["measure"], make_percent_formatter("covered")
    )


def tabulate_transfer(rows):
    for measure in ("RMSE", "root Brier"):
        title, subset = f"Median bias in {measure}, %", rows[rows["measure"] == measure]
        yield tabulate_by_design(title, subset, ["range", "scheme"], format_median_bias)


def tabulate_ranges(rows):
    yield tabulate_by_design("Median bias in the range, %", rows, ["range"], format_median_bias)
    yield tabulate_by_design("Median absolute error, %", rows, ["range"], format_median_error)
    yield tabulate_by_design(
        "Reliable", rows, ["range"], lambda group: f"{group['reliable'].mean():.0%}"
    )


def tabulate_mahoney(rows):
    truths = rows.groupby("seed")["truth"].first()
    low, high = truths.quantile([0.05, 0.95])

    def compute_statistics(group):
        fraction = group["estimate"].between(low, high).mean()
        error = np.sqrt(fraction * (1 - fraction) / len(group))
        return {
            "mean (sd)": f"{group['estimate'].mean():.3f} ({group['estimate'].std():.3f})",
            "median bias, %": format_median_bias(group),
            "in range, %": f"{100 * fraction:.0f} ± {100 * error:.0f}",
        }

    cells = {
        key: compute_statistics(group)
        for key, group in rows.groupby(["scheme", "summary"], sort=False)
    }
    yield f"True RMSE {truths.mean():.3f} ({truths.std():.3f}); 5-95% range {low:.3f} to {high:.3f}"
    yield format_markdown(pd.DataFrame(cells).T.rename_axis(["scheme", "summary"]))
