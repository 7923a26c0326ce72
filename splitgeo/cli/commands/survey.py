"""The sample and assess commands."""

import base64
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import splitgeo as sg
from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.base.options import check_choice
from splitgeo.cli import inputs, reports
from splitgeo.cli.options import (
    AssessmentOptions,
    AssessmentOutputOptions,
    DesignOptions,
    SourceOptions,
)
from splitgeo.cli.shell import format_flag, print_message
from splitgeo.io.arrow_table import ArrowTable
from splitgeo.io.formats import READABLE_SUFFIXES
from splitgeo.io.splits.file_formats import write_arrow_table
from splitgeo.survey.columns import STRATUM, STRATUM_AREA, STRATUM_SAMPLE_SIZE
from splitgeo.survey.result import MapAssessment
from splitgeo.survey.writing import SAMPLE_SUFFIXES

PLANNING_PARAMETERS = ("expected_accuracy", "target_class", "level")
PAGE_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Map accuracy assessment</title>
<style>
body { font: 15px/1.5 sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; border-block: 1px solid; font-variant-numeric: tabular-nums }
thead { border-bottom: 1px solid }
th, td { padding: 0.15em 0.7em; text-align: right; white-space: nowrap }
tbody th { text-align: left; vertical-align: top }
img { display: block; max-width: 100%; margin: 2em 0; zoom: 0.6 }
</style>
"""


def sample_to_file(
    source: SourceOptions,
    rasters: list[str],
    design: DesignOptions,
    output: Path | None,
    overwrite: bool,
) -> None:
    """Plan the sample sizes if `design.margin` is set, and draw a sample if `output` is."""
    _validate_design(design, output)
    reports.check_output(output, SAMPLE_SUFFIXES, [source.file, *rasters, design.strata], overwrite)
    population = _read_population(source, rasters)
    strata: Any = design.strata
    if strata is not None and Path(strata).suffix.lower() in READABLE_SUFFIXES:
        strata = sg.read_points(strata)

    if design.sample_size is not None:
        sample_size = _parse_by_label("sample_size", design.sample_size, _parse_count)
    else:
        sample_size = sg.plan_sample(population, strata=strata, **_parse_planning(design))
        print_message(reports.format_table(sample_size.reset_index()))
    if output is None:
        return
    arguments = _drop_omitted(
        method=design.method,
        features=design.features and inputs.parse_names(design.features),
        random_state=design.seed,
    )
    sample = sg.draw_sample(population, sample_size, strata=strata, **arguments)
    if design.margin is None:
        sizes = sample.groupby(STRATUM)[[STRATUM_AREA, STRATUM_SAMPLE_SIZE]].first()
        print_message(reports.format_table(sizes.reset_index()))
    sg.write_sample(sample, output, overwrite=overwrite)
    print_message(f"Wrote {output}: {format_count(len(sample), 'unit')}")


def assess_file(
    source: SourceOptions, options: AssessmentOptions, output: AssessmentOutputOptions
) -> None:
    """Print the assessment of the input file, and write the files in `output`."""
    input_paths: list[str | Path] = [source.file, *options.mapped]
    reports.check_output(output.report, [".html"], input_paths, output.overwrite)
    reports.check_output(output.tables, [".csv"], input_paths, output.overwrite)
    reports.check_output(output.plot, reports.IMAGE_SUFFIXES, input_paths, output.overwrite)
    if output.plot_kind is not None and output.plot is None:
        raise InputError("--plot-kind has no effect without --plot.", "Add --plot FILE.")

    sample = inputs.read_source(source)
    arguments = _drop_omitted(
        strata=options.strata,
        finite_population=options.finite_population,
        kind=options.kind,
        nonresponse=options.nonresponse,
        interval=options.interval,
    )
    if options.classes is not None:
        arguments["classes"] = _parse_classes(options.classes)
    if options.level is not None:
        arguments["level"] = _parse_fraction("level", options.level)
    if options.stratum_areas is not None:
        areas = _parse_by_label("stratum_areas", options.stratum_areas, _parse_area)
        arguments["stratum_areas"] = areas
    mapped = _parse_maps(options.mapped, sample)
    assessment = sg.assess_map(sample, options.reference, mapped, **arguments)

    # Render before writing, so that a plot that raises leaves no partial output.
    writers: dict[Path, reports.FigureWriter] = {}
    if output.plot is not None:
        if output.plot_kind is not None:
            check_choice("plot_kind", output.plot_kind, assessment._get_plot_kinds())
        writers[output.plot] = reports.render_plot(assessment, kind=output.plot_kind)
    if output.report is not None:
        page = _render_report(assessment)
        writers[output.report] = lambda target: _write_page(page, target)
    print_message(repr(assessment))
    for path, writer in writers.items():
        reports.save_figure(writer, path, output.overwrite)
    if output.tables is not None:
        table = ArrowTable.from_data(_build_long_table(assessment))
        write_arrow_table(output.tables.expanduser(), table, output.overwrite)
        print_message(f"Wrote {output.tables}")


def _validate_design(design: DesignOptions, output: Path | None) -> None:
    if (design.sample_size is None) == (design.margin is None):
        raise InputError(
            "sample needs exactly one of --size and --margin.",
            "Pass --size 500, or plan the sizes with --margin 0.02.",
        )
    if design.margin is None:
        if output is None:
            raise InputError("--size needs --output.", "Add it, as in -o sample.gpkg.")
        _validate_omitted(design, PLANNING_PARAMETERS, "without --margin")
    elif output is None:
        _validate_omitted(design, ("method", "features", "seed"), "without --output")


def _validate_omitted(options: object, names: tuple[str, ...], context: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise InputError(f"{format_flag(name)} has no effect {context}.", "Omit it.")


def _read_population(source: SourceOptions, rasters: list[str]) -> Any:
    if source.file.suffix.lower() not in READABLE_SUFFIXES:
        reader_options = tuple(name for name in vars(source) if name != "file")
        _validate_omitted(source, reader_options, "on rasters")
        return inputs.parse_rasters([str(source.file), *rasters])
    if rasters:
        raise InputError(
            f"{source.file.name} is a table, so {rasters[0]} has no effect.",
            "Pass either rasters or one table. To stratify by polygons, use --strata FILE.",
        )
    return inputs.read_source(source)


def _drop_omitted(**arguments: object) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _parse_planning(design: DesignOptions) -> dict[str, Any]:
    """Return the keyword arguments of `plan_sample`."""
    fractions = _drop_omitted(margin=design.margin, level=design.level)
    arguments: dict[str, Any] = {
        name: _parse_fraction(name, text) for name, text in fractions.items()
    }
    if design.target_class is not None:
        arguments["target_class"] = _parse_label(design.target_class)
    if design.expected_accuracy is not None:
        arguments["expected_accuracy"] = _parse_by_label(
            "expected_accuracy", design.expected_accuracy, _parse_fraction
        )
    return arguments


def _parse_by_label(parameter: str, text: str, parse_value: Callable[[str, str], object]) -> Any:
    """Parse one value, or comma-separated LABEL=VALUE pairs into a dict."""
    if "=" not in text:
        return parse_value(parameter, text)
    values = {}
    for entry in inputs.parse_names(text):
        label_text, _, value = entry.rpartition("=")
        label = _parse_label(label_text.strip())
        if label == "" or label in values:
            raise InputError(
                f"{format_flag(parameter, text)} has a missing or repeated label in {entry!r}.",
                "List each label once, as LABEL=VALUE, with no thousands separators.",
            )
        values[label] = parse_value(parameter, value.strip())
    return values


def _parse_classes(text: str) -> Any:
    """Parse a list of classes, or CODE=NAME pairs into a dict."""
    if "=" not in text:
        return list(map(_parse_label, inputs.parse_names(text)))
    return _parse_by_label("classes", text, lambda _, name: name)


def _parse_label(text: str) -> int | str:
    """Return `text` as an integer if that loses nothing: 7, but "007"."""
    label = inputs.parse_int_or_text(text)
    return label if str(label) == text else text


def _parse_count(parameter: str, text: str) -> int:
    return _parse_number(parameter, text, int, "an integer", "500")


def _parse_area(parameter: str, text: str) -> float:
    return _parse_number(parameter, text, float, "a number", "1250.5")


def _parse_fraction(parameter: str, text: str) -> float:
    value = _parse_number(parameter, text.removesuffix("%"), float, "a fraction", "0.9 or 90%")
    return value / 100 if text.endswith("%") else value


def _parse_number(parameter: str, text: str, number_type: type, noun: str, example: str) -> Any:
    try:
        return number_type(text)
    except ValueError:
        raise InputError(
            f"{text!r} in {format_flag(parameter)} is not {noun}.", f"Write it like {example}."
        ) from None


def _parse_maps(texts: list[str], sample: pd.DataFrame) -> Any:
    """Resolve each --mapped to a column name or a raster path. Several make a dict by name."""
    maps: dict[str, object] = {}
    for text in texts:
        name, source = text, text
        if text not in sample and not Path(text).exists() and "=" in text:
            name, source = text.split("=", 1)
        if name in maps:
            raise InputError(f"--mapped names {name!r} twice.", "Give each map a unique name.")
        if source not in sample and not Path(source).suffix:
            raise InputError(
                f"--mapped {source} is neither a column nor a raster file.",
                f"The columns are {format_values(sample.columns, 30)}.",
            )
        maps[name] = source if source in sample else sg.open_rasters(source)
    return maps if len(maps) > 1 else next(iter(maps.values()))


def _render_report(assessment: MapAssessment) -> str:
    """Render a self-contained HTML page, with the tables and every applicable plot."""
    is_located = hasattr(assessment.sample, "crs")
    parts = [PAGE_HEAD, assessment._repr_html_()]
    for kind in assessment._get_plot_kinds():
        if kind in ("sample", "errors") and not is_located:
            continue
        names = assessment._map_names if kind in ("matrix", "errors") else [None]
        for name in names:
            image = io.BytesIO()
            reports.render_plot(assessment, kind=kind, map_name=name)(image)
            encoded = base64.b64encode(image.getvalue()).decode()
            parts.append(f'<img alt="Plot: {kind}" src="data:image/png;base64,{encoded}">')
    return "\n".join([*parts, "</html>\n"])


def _write_page(page: str, path: Path) -> None:
    path.write_text(page, encoding="utf-8")


def _build_long_table(assessment: MapAssessment) -> pd.DataFrame:
    """Stack all estimates, one per row, under the name of their attribute."""
    map_level = ["map"] if assessment._has_map_level else []
    level_names = {
        "scores": [*map_level, "metric"],
        "differences": ["map", "second_map", "metric"],
        "areas": ["class"],
        "mapped_areas": [*map_level, "class"],
        "users_accuracy": [*map_level, "class"],
        "producers_accuracy": [*map_level, "class"],
        "error_matrix": [*map_level, "class", "reference_class"],
    }
    parts = []
    for attribute, names in level_names.items():
        table = getattr(assessment, attribute)
        if table is None:
            continue
        if attribute == "error_matrix":
            table = table.stack()
        if isinstance(table, pd.Series):
            table = table.to_frame("estimate")
        table = table.rename_axis(names).reset_index().astype(dict.fromkeys(names, "string"))
        parts.append(table.assign(table=attribute))
    table = pd.concat(parts, ignore_index=True)
    order = ["table", "map", "second_map", "metric", "class", "reference_class"]
    order += ["estimate", "standard_error", "low", "high"]
    return table[[name for name in order if name in table]]
