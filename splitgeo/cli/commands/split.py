"""The holdout, folds and bootstrap commands: read, split, report and write."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import splitgeo as sg
from splitgeo.base.errors import InputError, import_optional
from splitgeo.base.options import check_choice, check_count
from splitgeo.cli import inputs, reports
from splitgeo.cli.commands.diagnostics import recommend_scheme
from splitgeo.cli.options import OutputOptions, SourceOptions
from splitgeo.cli.schemes import HOLDOUT_METHODS, SchemeSpec, build_scheme
from splitgeo.cli.shell import format_flag, print_message
from splitgeo.core.splitter import Splitter
from splitgeo.data.containers import Container, to_container
from splitgeo.io.arrow_table import ArrowTable
from splitgeo.io.splits.file_formats import FORMATS_BY_SUFFIX, is_split_file
from splitgeo.io.splits.forms import FORMS
from splitgeo.io.splits.writing import save_split_state
from splitgeo.splits.results import Splits

#: The scheme options that can be combined with --goal.
GOAL_OPTIONS = {"goal", "domain", "focus", "outcome", "groups", "resplit"}


def split_file(
    source: SourceOptions, spec: SchemeSpec, output: OutputOptions, scheduler: str | None
) -> None:
    """Split the input file by `spec`, print a summary, and write the outputs."""
    uses_dask = scheduler is not None or inputs.is_partitioned(source.file)
    input_paths = [source.file, spec.spatial.regions, *(spec.arguments.get("domain") or ())]
    _check_output_options(output, input_paths, uses_dask)
    save_options: dict[str, Any] = {
        "id": output.id,
        "overwrite": output.overwrite,
        "form": output.form or "auto",
        "prefix": output.prefix or "",
        "blind": None if output.blind is None else inputs.parse_names(output.blind),
    }
    with inputs.connect_to_cluster(scheduler):
        if uses_dask:
            splits = _split_on_dask(source, spec, output)
            arrow_table = None
        else:
            splits, arrow_table = _split_in_memory(source, spec, output)
        reports.print_summary(splits)
        if output.map is not None:  # Rendered first, so that nothing is written if it fails.
            result = splits[0] if len(splits) == 1 else splits
            map_writer = reports.render_map(result, output.map, output.map_kind, output.basemap)
        if output.output is not None:
            if arrow_table is None:
                splits.to_file(output.output, **save_options)
            else:
                save_split_state(
                    splits._state, output.output, arrow_table=arrow_table, **save_options
                )
            print_message(f"Wrote {output.output}")
    if output.map is not None:
        reports.save_figure(map_writer, output.map, output.overwrite)


def _split_in_memory(
    source: SourceOptions, spec: SchemeSpec, output: OutputOptions
) -> tuple[Splits, ArrowTable | None]:
    """Return the splits, and the input's Arrow table if its WKB was not decoded."""
    goal = spec.arguments.get("goal")
    domain = spec.arguments.get("domain")
    focus = spec.arguments.get("focus")
    groups = spec.sampling.groups
    if goal is not None:
        _check_goal_options(spec)
    elif not domain and spec.spatial.regions is None:
        build_scheme(spec)  # Reports most invalid options before the file is read.
    outer = _read_outer_split(source) if spec.sampling.resplit else None
    if outer is None:
        data, locations, arrow_table = inputs.read_for_splitting(source)
        if not output.prefix and is_split_file(source.file):
            raise _build_existing_splits_error(source)
    else:
        data = outer.data
        locations = outer._state.locations
        arrow_table = None
    table = to_container(data)
    _check_columns(table, spec, output)
    spec, y = _resolve_target(spec, table.names or ())
    if goal is not None:
        if outer is not None:
            samples = outer[0].train_data
        else:
            samples = data if arrow_table is None else arrow_table.to_frame()
        scheme = recommend_scheme(samples, goal, y, domain, focus, groups)
    else:
        resolved = {
            "focus": inputs.parse_class(focus, None if y is None else table.column(y, "y")),
            "domain": inputs.read_domain(domain, locations),
        }
        scheme = _build_and_explain_scheme(replace(spec, arguments=spec.arguments | resolved))
    if outer is not None:
        return inputs.replace_columns(outer, y, groups)[0].resplit(scheme), None
    return sg.make_splits(data, scheme, y=y, groups=groups, geometry=locations), arrow_table


def _split_on_dask(source: SourceOptions, spec: SchemeSpec, output: OutputOptions) -> Splits:
    """Split a directory or glob pattern of Parquet files."""
    from splitgeo.distributed.directory import METADATA_FILE
    from splitgeo.distributed.planning import plan_splits
    from splitgeo.distributed.reading import read_directory
    from splitgeo.distributed.results import DaskSplits

    sampling = spec.sampling
    unsupported = {
        name: value for name, value in vars(source).items() if name not in ("file", "coords", "crs")
    }
    unsupported |= {name: spec.arguments.get(name) for name in ("goal", "domain", "focus")}
    inputs.validate_dask_options(**unsupported)
    if sampling.resplit:
        inputs.validate_dask_options(outcome=sampling.outcome, groups=sampling.groups)
        if sampling.stratify is not None:
            spec = _set_stratify_columns(spec, inputs.parse_names(sampling.stratify))
        return _read_outer_split(source)[0].resplit(_build_and_explain_scheme(spec))
    if not output.prefix and (source.file.expanduser() / METADATA_FILE).exists():
        raise _build_existing_splits_error(source)
    data, wkb_columns = read_directory(source.file)
    spec, y = _resolve_target(spec, data.columns)
    coords = None if source.coords is None else inputs.parse_names(source.coords)
    scheme = _build_and_explain_scheme(spec, coords=coords, crs=source.crs)
    state = plan_splits(data, scheme, y, sampling.groups, None, wkb_columns=wkb_columns)
    return DaskSplits(state)  # type: ignore[return-value]


def _build_and_explain_scheme(spec: SchemeSpec, **location_options: object) -> Splitter:
    scheme = build_scheme(spec, **location_options)
    if spec.methods is HOLDOUT_METHODS and isinstance(scheme, sg.SpaceTime):
        print_message("Sizes apply to locations and to times: only rows in both are tested.")
    return scheme


def _build_existing_splits_error(source: SourceOptions) -> InputError:
    return InputError(
        f"{source.file.name} already holds splits, whose test rows would be split too.",
        "Add --resplit to split its training rows, or --prefix new_ to split all its rows.",
    )


def _read_outer_split(source: SourceOptions) -> Splits:
    outer = inputs.read_saved_splits(source)
    if len(outer) > 1:
        raise InputError(
            f"--resplit needs one split, but {source.file.name} holds {len(outer):,}.",
            "Pass a file written by splitgeo holdout.",
        )
    return outer


def _resolve_target(
    spec: SchemeSpec, columns: Collection[Hashable]
) -> tuple[SchemeSpec, str | None]:
    """Return the updated spec and the target: --outcome, or else a single --stratify column."""
    stratify = spec.sampling.stratify
    outcome = spec.sampling.outcome
    if stratify is None or (stratify in columns and outcome in (None, stratify)):
        return spec, stratify or outcome
    names = [stratify] if stratify in columns else inputs.parse_names(stratify)
    return _set_stratify_columns(spec, names), outcome


def _set_stratify_columns(spec: SchemeSpec, names: list[str]) -> SchemeSpec:
    return replace(spec, arguments=spec.arguments | {"stratify": names})


def _check_columns(table: Container, spec: SchemeSpec, output: OutputOptions) -> None:
    """Raise InputError for a missing column before splitting, naming the option that has it."""
    options = vars(spec.sampling) | vars(spec.spatial) | vars(output) | spec.arguments
    for parameter in "stratify", "outcome", "id", "blind", "cluster_on", "time":
        text = options.get(parameter)
        if text is None or text in ("all", "geometry"):
            continue
        for name in [text] if text in table else inputs.parse_names(text):
            table.column(name, parameter)
    if options.get("time_folds") and options["time"]:
        time_count = table.column(options["time"], "time").nunique()
        check_count("time_folds", options["time_folds"], maximum=time_count)


def _check_goal_options(spec: SchemeSpec) -> None:
    options = spec.arguments | vars(spec.spatial) | vars(spec.sampling) | {"method": spec.method}
    for name, value in options.items():
        if name not in GOAL_OPTIONS and value is not None:
            raise InputError(
                f"{format_flag(name)} has no effect with --goal, which selects the scheme.",
                "Omit one of them.",
            )


def _check_output_options(
    output: OutputOptions, input_paths: list[Path | str | None], uses_dask: bool
) -> None:
    """Validate the output paths, the options that depend on them, and optional dependencies."""
    if uses_dask:
        import_optional("dask.dataframe", "dask", "A directory or glob pattern")
    if uses_dask and output.output is not None:
        from splitgeo.distributed.directory import validate_output_directory

        reports.check_not_input(output.output, input_paths)
        validate_output_directory(output.output, output.overwrite)
    else:
        reports.check_output(output.output, FORMATS_BY_SUFFIX, input_paths, output.overwrite)
    map_suffixes = [*reports.IMAGE_SUFFIXES, ".html"]
    reports.check_output(output.map, map_suffixes, input_paths, output.overwrite)
    has_static_map = output.map is not None and output.map.suffix.lower() != ".html"
    for names, has_effect, requirement in [
        (("id", "blind", "form", "prefix"), output.output is not None, "-o FILE"),
        (("map_kind",), has_static_map, "a .png, .pdf or .svg --map"),
        (("basemap",), output.map is not None, "--map FILE"),
    ]:
        for name in names:
            if getattr(output, name) and not has_effect:
                flag = format_flag(name)
                raise InputError(
                    f"{flag} has no effect without {requirement}.", f"Add that, or omit {flag}."
                )
    if output.map is not None and not has_static_map:
        import_optional("folium", "explore", "An interactive map")
    if output.basemap and has_static_map:
        import_optional("contextily", "basemap", "A basemap")
    if output.form is not None:
        check_choice("form", output.form, FORMS)
