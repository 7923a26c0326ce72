"""Behavior common to all commands: option groups, exit codes, and flags in messages."""

import dataclasses
import functools
import inspect
import shlex
import traceback
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import typer

import splitgeo as sg
from splitgeo.base.errors import InputError, SplitWarning, deduplicate_warnings
from splitgeo.base.messages import Option, format_options
from splitgeo.cli.options import BLOCK_CLASSES

EXIT_LEAKAGE = 1
EXIT_INPUT_ERROR = 2
EXIT_INTERNAL_ERROR = 3
EXIT_BROKEN_PIPE = 141

#: The Python API's parameters that have another name in the commands.
PARAMETER_ALIASES = {
    "random_state": "seed",
    "y": "outcome",
    "values": "column",
    "kind": "map_kind",
    "resolution": "h3",
}
#: The flag of each command parameter. A boolean switch has a second flag for False.
FLAGS_BY_PARAMETER: dict[str, list[str]] = {}
#: The key of BLOCK_CLASSES that the running command received, if any.
_active_block_option: ContextVar[str | None] = ContextVar("active_block_option", default=None)
#: The parameters of the running command, which take precedence over PARAMETER_ALIASES.
_active_parameters: ContextVar[tuple[str, ...]] = ContextVar("active_parameters", default=())
#: The text of each warning that the running command has shown.
_shown_warnings: ContextVar[tuple[str, ...]] = ContextVar("shown_warnings", default=())


def format_flag(parameter: str, value: object = ...) -> str:
    """Return the flag for a Python `parameter`, followed by any `value` in shell syntax."""
    if parameter not in _active_parameters.get():
        parameter = PARAMETER_ALIASES.get(parameter, parameter)
    flags = FLAGS_BY_PARAMETER[parameter]
    if isinstance(value, bool) or value is ...:
        return flags[-1 if value is False else 0]
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    number, _, unit = text.partition(" ")
    is_length = number.replace(".", "").isdecimal() and unit in ("m", "km")
    return f"{flags[0]} {number + unit if is_length else shlex.quote(text)}"


def format_message(message: object) -> str:
    """Format `message` with command-line flags instead of Python arguments.

    A note that repeats a warning is replaced by a reference to it.
    """
    text = str(format_options(message, _format_option))
    for warning in _shown_warnings.get():
        text = text.replace(warning, "See the warning above.")
    return text


def print_message(message: object, err: bool = False) -> None:
    """Print `message` as formatted by `format_message`, to stderr if `err` is set."""
    typer.echo(format_message(message), err=err)


def wrap_command(function: Callable[..., None]) -> Callable[..., None]:
    """Adapt `function` for typer: expand dataclass parameters into options, and set exit codes."""
    parameters: list[inspect.Parameter] = []
    group_classes: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            group_classes[name] = parameter.annotation
            parameters += inspect.signature(group_classes[name]).parameters.values()
        else:
            parameters.append(parameter)
    for parameter in parameters:
        declared_flags = getattr(parameter.annotation.__metadata__[0], "flags", ())
        flag = declared_flags[0] if declared_flags else "--" + parameter.name.replace("_", "-")
        FLAGS_BY_PARAMETER[parameter.name] = flag.split("/")

    @functools.wraps(function)
    def run_command(**arguments: object) -> None:
        block_options = (name for name in BLOCK_CLASSES if arguments.get(name) is not None)
        _active_block_option.set(next(block_options, None))
        _active_parameters.set(tuple(arguments))
        groups = {}
        for name, group_class in group_classes.items():
            fields = dataclasses.fields(group_class)
            groups[name] = group_class(
                **{field.name: arguments.pop(field.name) for field in fields}
            )
        with warnings.catch_warnings(), deduplicate_warnings(), _shown_warnings.set(()):
            warnings.simplefilter("default", SplitWarning)
            warnings.showwarning = _show_warning
            raise typer.Exit(_run_for_exit_code(functools.partial(function, **arguments, **groups)))

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run_command.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in keywords}
    return run_command


def _format_option(option: Option) -> str:
    """Format `option` as a flag. An option with no name applies only to Python, and is omitted."""
    name = option.name
    value = option.value
    for block_option, (class_name, parameter) in BLOCK_CLASSES.items():
        if name == parameter and block_option == _active_block_option.get():
            return format_flag(block_option, value)
        if name == "blocks" and isinstance(value, getattr(sg, class_name)):
            for attribute in (parameter, "resolution"):
                size = getattr(value, attribute, None)
                if size is not None:
                    return format_flag(block_option, size)
    if name == "stratify" and (type(value) is int or value == "classes"):
        name = "strata"
    if PARAMETER_ALIASES.get(name, name) in FLAGS_BY_PARAMETER:
        return format_flag(name, value)
    return str(option) if name else ""


def _run_for_exit_code(command: Callable[[], None]) -> int:
    """Run `command`. Exceptions are caught because Python would exit with 1, or EXIT_LEAKAGE."""
    try:
        command()
    except typer.Exit as exit_request:
        return exit_request.exit_code
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        return EXIT_BROKEN_PIPE
    except (InputError, OSError, ImportError) as error:
        lines = error.args if isinstance(error, InputError) else [error]
        typer.echo("Error: " + "\n".join(map(format_message, lines)), err=True)
        return EXIT_INPUT_ERROR
    except Exception:
        traceback.print_exc()
        return EXIT_INTERNAL_ERROR
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    message = message.args[0] if isinstance(message, SplitWarning) else message
    text = str(format_options(message, _format_option))
    typer.echo(f"Warning: {text}", err=True)
    _shown_warnings.set((*_shown_warnings.get(), text))
