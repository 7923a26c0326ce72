"""Build a splitter from command-line options."""

import inspect
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import splitgeo as sg
from splitgeo.base.errors import InputError
from splitgeo.base.options import check_choice, check_count
from splitgeo.cli import inputs
from splitgeo.cli.options import BLOCK_CLASSES, SamplingOptions, SpatialOptions
from splitgeo.cli.shell import format_flag
from splitgeo.core.splitter import Splitter

# Each command's methods, with the default first. Class names avoid importing unused methods.
HOLDOUT_METHODS = {
    "random": "Holdout",
    "max-dissimilarity": "MaxDissimilarity",
    "kennard-stone": "KennardStone",
    "optisim": "OptiSim",
    "twinning": "Twinning",
    "knndm": "KNNDM",
    "time": "TimeHoldout",
}
FOLD_METHODS = {
    "kfold": "KFold",
    "leave-one-out": "LeaveOneOut",
    "twinning": "TwinningKFold",
    "nndm": "NNDM",
    "knndm": "KNNDM",
    "time": "TimeSlices",
}
BOOTSTRAP_METHODS = {"bootstrap": "Bootstrap"}
WINDOW_PARAMETERS = ("initial", "horizon", "step", "gap")
SIZE_PARAMETERS = ("test_size", "validation_size")
DEFAULT_FOLD_COUNT = 10
DEFAULT_TEST_SIZE = 0.25

type Arguments = dict[str, Any]


@dataclass(frozen=True)
class SchemeSpec:
    """The options that define a scheme.

    Attributes:
        methods: The class name of each method that the command supports.
        method: The value of --method, a key of `methods`.
        arguments: The method's unparsed options, with None for those omitted.
    """

    methods: dict[str, str]
    method: str | None
    arguments: Arguments
    spatial: SpatialOptions
    sampling: SamplingOptions


def build_scheme(spec: SchemeSpec, **location_options: Any) -> Splitter:
    """Build the splitter for `spec`, and raise InputError for any option that has no effect.

    `location_options` are the `coords` and `crs` of data with no geometry column.
    """
    seed = spec.sampling.seed
    arguments = _parse_arguments(spec)
    blocks = _build_blocks(spec.spatial, seed)
    has_units = blocks is not None or spec.sampling.groups is not None
    method = _choose_method(spec, arguments, has_units)
    method_class = getattr(sg, spec.methods[method])
    parameters = inspect.signature(method_class).parameters

    time_splitter = None
    if "time_folds" in arguments and method != "time":
        time_splitter = _pop_time_folds(arguments, seed, has_units)
    elif "time" in arguments and method != "time":
        time_splitter = _pop_time_splitter(arguments, parameters)

    blocks_use_seed = hasattr(blocks, "random_state")
    if seed is not None and arguments.get("assign") == "systematic" and not blocks_use_seed:
        raise InputError("--seed has no effect with --assign systematic.", "Omit it.")
    if seed is not None and ("random_state" in parameters or not blocks_use_seed):
        arguments["random_state"] = seed
    if "n_splits" in parameters and spec.methods is HOLDOUT_METHODS:
        arguments.setdefault("test_size", DEFAULT_TEST_SIZE)
    elif "n_splits" in parameters:
        arguments.setdefault("n_splits", 2 if spec.spatial.checkerboard else DEFAULT_FOLD_COUNT)
    splitter = _instantiate_class(method_class, arguments, f"--method {method}")

    spatial_arguments = _get_passed_options(
        spec.spatial, "buffer", "test_radius", "trim", "distance"
    )
    if spatial_arguments or blocks is not None:
        splitter = sg.Spatial(splitter, blocks=blocks, **spatial_arguments, **location_options)
    return splitter if time_splitter is None else sg.SpaceTime(splitter, time_splitter)


def _parse_arguments(spec: SchemeSpec) -> Arguments:
    """Convert the options that were passed, and the stratification, to the method's arguments."""
    arguments = {
        name: _parse_value(name, value)
        for name, value in spec.arguments.items()
        if value is not None
    }
    strata = spec.sampling.strata
    stratifies_by_target = spec.sampling.stratify is not None and "stratify" not in arguments
    if strata is not None and not stratifies_by_target:
        raise InputError(
            "--strata has no effect without --stratify of one column.",
            "Add --stratify COLUMN, or omit --strata.",
        )
    if strata is not None and strata != "classes" and not (strata.isdecimal() and int(strata) > 1):
        raise InputError(
            f"--strata {strata} is not valid.", "Pass a bin count of at least 2, or classes."
        )
    if stratifies_by_target:
        arguments["stratify"] = True if strata is None else inputs.parse_int_or_text(strata)
    return arguments


def _parse_value(parameter: str, value: Any) -> object:
    if parameter in WINDOW_PARAMETERS:
        return inputs.parse_int_or_text(value)
    if parameter in SIZE_PARAMETERS:
        return inputs.parse_size(parameter, value)
    if parameter == "features" and value not in ("geometry", "all"):
        return inputs.parse_names(value)
    if parameter == "start":
        rows = inputs.parse_numbers(parameter, value, int)
        return rows if len(rows) > 1 else rows[0]
    return value


def _choose_method(spec: SchemeSpec, arguments: Arguments, has_units: bool) -> str:
    """Return the validated --method, or its default. `has_units` means blocks or groups."""
    method = spec.method
    if method is None:
        needs_folds = has_units or "n_splits" in arguments or "time_folds" in arguments
        method = "time" if "time" in arguments and not needs_folds else next(iter(spec.methods))
    check_choice("method", method, spec.methods)
    if method == "time" and has_units:
        raise InputError(
            "--method time orders rows by time, so it cannot keep blocks or groups intact.",
            "Pass --time COLUMN without --method, to test at new locations and later times.",
        )
    return method


def _get_passed_options(spatial: SpatialOptions, *names: str) -> Arguments:
    return {name: getattr(spatial, name) for name in names if getattr(spatial, name) is not None}


def _validate_supported(arguments: Arguments, parameters: Container[str], context: str) -> None:
    for name in arguments:
        if name not in parameters:
            raise InputError(f"{format_flag(name)} has no effect with {context}.", "Omit it.")


def _instantiate_class(cls: type, arguments: Arguments, context: str) -> Any:
    """Call `cls`, reporting unsupported or missing `arguments` by their flags."""
    parameters = inspect.signature(cls).parameters
    _validate_supported(arguments, parameters, context)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in arguments:
            raise InputError(
                f"{context} needs {format_flag(name)}.", "Add it: --help has examples."
            )
    return cls(**arguments)


def _pop_time_folds(arguments: Arguments, seed: int | None, has_units: bool) -> Splitter:
    """Build the time folds of leave-location-and-time-out, and remove their `arguments`."""
    if "time" not in arguments or not has_units:
        raise InputError(
            "--time-folds needs --time, and blocks or --groups for the locations.",
            "For folds by time only, pass the time column as --groups.",
        )
    fold_count = arguments.pop("time_folds")
    check_count("time_folds", fold_count, minimum=2)
    return sg.Grouped(sg.KFold(fold_count, random_state=seed or 0), by=arguments.pop("time"))


def _pop_time_splitter(arguments: Arguments, spatial_parameters: Container[str]) -> Splitter:
    """Build the time component of SpaceTime, and remove its `arguments`.

    Those in `spatial_parameters`, such as a holdout's sizes, apply to both components and remain.
    """
    time_class = sg.TimeSlices if "initial" in arguments else sg.TimeHoldout
    time_parameters = inspect.signature(time_class).parameters
    time_arguments = {name: arguments[name] for name in time_parameters if name in arguments}
    for name in time_arguments:
        if name not in spatial_parameters:
            del arguments[name]
    for name in SIZE_PARAMETERS:
        if name in time_arguments and isinstance(arguments.get(name), int):
            raise InputError(
                f"{format_flag(name)} {arguments[name]} counts rows, but the size applies to "
                "locations and to times separately, and only rows in both are held out.",
                "Pass a fraction: 0.4 of each holds out about 0.16 of the rows.",
            )
    return time_class(**time_arguments)


def _build_blocks(spatial: SpatialOptions, seed: int | None) -> sg.Blocks | str | None:
    block_options = _get_passed_options(spatial, *BLOCK_CLASSES, "blocks")
    if len(block_options) > 1:
        flags = " and ".join(map(format_flag, block_options))
        raise InputError(f"{flags} are mutually exclusive.", "Choose one kind of block.")
    arguments = _get_passed_options(spatial, "order", "origin", "algorithm", "cluster_on")
    if not block_options or spatial.blocks is not None:
        _validate_supported(arguments, (), "--blocks" if block_options else "no blocks")
        return spatial.blocks
    [(option_name, value)] = block_options.items()
    class_name, parameter = BLOCK_CLASSES[option_name]
    if spatial.origin is not None:
        arguments["origin"] = tuple(inputs.parse_numbers("origin", spatial.origin))
    if option_name == "clusters":
        if seed is not None:
            arguments["random_state"] = seed
        if spatial.cluster_on is not None:
            arguments["features"] = inputs.parse_names(arguments.pop("cluster_on"))
    elif option_name == "h3" and value.isdecimal():
        parameter = "resolution"
        value = int(value)
    elif option_name == "regions":
        value = sg.read_points(value)
    arguments[parameter] = value
    return _instantiate_class(getattr(sg, class_name), arguments, format_flag(option_name))
