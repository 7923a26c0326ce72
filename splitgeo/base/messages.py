"""Messages that name options, which Python and the command line each format differently."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert


@dataclass(frozen=True)
class Option:
    """A reference to a parameter, with an optional value.

    Attributes:
        python: The text to show in Python, if that is not `name=value`.

    >>> print(Option("n_splits", 4), Option("crs"), Option("y", python="y"))
    n_splits=4 crs= y
    """

    name: str
    value: object = ...
    python: str | None = None

    def __str__(self) -> str:
        return self.python or f"{self.name}={'' if self.value is ... else repr(self.value)}"


class Message(str):
    """A template string, rendered for Python, that retains its `Option` values.

    Warnings, notes and saved metadata must be `str`, which a `Template` is not.

    >>> message = Message(t"{'size=3'!r} is taken: use {Option('prefix', 'cv_')}.")
    >>> message
    "'size=3' is taken: use prefix='cv_'."
    >>> format_options(message, lambda option: f"--{option.name} {option.value}")
    "'size=3' is taken: use --prefix cv_."
    """

    segments: tuple[str | Option, ...]

    def __new__(cls, template: Template) -> Message:
        segments = tuple(_iterate_segments(template))
        message = super().__new__(cls, "".join(map(str, segments)))
        message.segments = segments
        return message

    def __reduce__(self) -> tuple[object, ...]:
        return join_messages, (self.segments, "")


def join_messages(parts: Iterable[object], separator: str = " ") -> Message:
    """Concatenate messages, options or text, retaining the options."""
    items: list[str | Interpolation] = []
    for part in parts:
        items += [separator, Interpolation(part)]
    return Message(Template(*items[1:]))


def format_options(text: object, format_option: Callable[[Option], str]) -> object:
    """Render each option in `text` with `format_option`. Users' values are never rewritten."""
    if isinstance(text, Message):
        return "".join(str(format_options(segment, format_option)) for segment in text.segments)
    return format_option(text) if isinstance(text, Option) else text


def _iterate_segments(template: Template) -> Iterator[str | Option]:
    for item in template:
        if isinstance(item, str):
            yield item
        elif isinstance(item.value, Option):
            yield item.value
        elif isinstance(item.value, Message) and item.conversion is None:
            yield from item.value.segments
        else:
            yield format(convert(item.value, item.conversion), item.format_spec)
