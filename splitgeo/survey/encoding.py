"""Converting the values of a sample and its maps to numbers or class indices."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice
from splitgeo.base.values import describe_rows
from splitgeo.survey.design import SampleDesign
from splitgeo.survey.labels import LabelKey, Legend, find_spellings, normalize_labels, sort_keys

KINDS = ("classes", "continuous")


class MapValues(NamedTuple):
    """A map's value at each unit, and its class names by code if it declares classes."""

    values: pd.Series
    classes: Mapping[Any, str] | None

    @classmethod
    def from_column(cls, column: pd.Series) -> MapValues:
        is_categorical = column.dtype.name in ("category", "bool", "boolean")
        return cls(column, {} if is_categorical else None)


@dataclass(frozen=True, eq=False)
class ValueEncoding:
    """The name of each class by key, or None for continuous values, and the legend's aliases."""

    class_names: dict[LabelKey, Hashable] | None = None
    aliases: Mapping | None = None

    @classmethod
    def from_columns(
        cls,
        reference: pd.Series,
        maps: dict[Hashable, MapValues],
        design: SampleDesign,
        kind: str | None,
        classes: object,
    ) -> ValueEncoding:
        """Resolve `kind` and `classes`, as `assess_map` documents them."""
        kind = resolve_kind(reference, maps, design, kind, classes)
        if kind == "classes":
            legend = _build_legend(maps, classes)
            return cls(_list_classes(reference, maps, legend, classes), legend.aliases)
        if classes is not None:
            raise InputError(
                Message(t"{Option('classes')} cannot be combined with {Option('kind', kind)}."),
                "Omit one of them.",
            )
        return cls()

    def get_class_indices(self, labels: Iterable[object]) -> Ints:
        """Return each label's index in `class_names`, or -1."""
        class_keys = pd.Index(list(self.class_names or {}), dtype=object)
        return class_keys.get_indexer(normalize_labels(labels, self.aliases))

    def encode(self, column: pd.Series, name: Hashable) -> Floats:
        """Return numbers or class indices, with NaN for a missing value."""
        if self.class_names is None:
            return _parse_numbers(column, name)
        indices = self.get_class_indices(column)
        return np.where(indices < 0, np.nan, indices)

    @property
    def class_labels(self) -> np.ndarray | None:
        if self.class_names is None:
            return None
        return pd.Index(list(self.class_names.values())).to_numpy()

    @property
    def column_count(self) -> int:
        return 1 if self.class_names is None else len(self.class_names)

    def encode_columns(self, column: pd.Series, name: Hashable) -> Floats:
        """Return one column of numbers, or an indicator for each class. NaN is a missing value."""
        if self.class_names is None:
            is_parsed = column.dtype.kind == "f" and not np.isinf(column).any()
            return np.asarray(column if is_parsed else self.encode(column, name), float)[:, None]
        codes, labels = pd.factorize(column, use_na_sentinel=False)
        indices = self.get_class_indices(labels)
        is_unknown = (indices < 0) & pd.notna(normalize_labels(labels))
        if is_unknown.any():
            raise InputError(
                f"{name!r} has the classes {format_values(labels[is_unknown])}, in addition "
                f"to {format_values(self.class_names.values(), 25)}.",
                Message(t"List them in {Option('classes')}."),
            )
        indicators = np.vstack([np.eye(self.column_count), np.full(self.column_count, np.nan)])
        return indicators[indices[codes]]


def resolve_kind(
    reference: pd.Series,
    maps: dict[Hashable, MapValues],
    design: SampleDesign,
    kind: str | None,
    classes: object,
) -> str:
    if kind is None:
        kind = "classes" if classes is not None else _infer_kind(reference, maps, design)
    check_choice("kind", kind, KINDS)
    return kind


def _infer_kind(reference: pd.Series, maps: dict[Hashable, MapValues], design: SampleDesign) -> str:
    stratum_keys = normalize_labels(design.labels)[design.strata]
    map_keys = [normalize_labels(values) for values, _ in maps.values()]
    if any(classes is not None for _, classes in maps.values()):
        return "classes"
    if any(np.array_equal(keys, stratum_keys) for keys in map_keys):
        return "classes"
    key_types = set(map(type, np.concatenate(map_keys)))
    if float in key_types:
        return "continuous"
    if str in key_types | set(map(type, normalize_labels(reference))):
        return "classes"
    raise InputError(
        "The values are integers, which may be class codes or measurements.",
        Message(t"Pass {Option('kind', 'classes')} or {Option('kind', 'continuous')}."),
    )


def _build_legend(maps: dict[Hashable, MapValues], classes: Any) -> Legend:
    """Merge the maps' class names with `classes`, whose names take precedence."""
    declared_names = dict(classes) if isinstance(classes, Mapping) else {}
    names: dict[Hashable, Hashable] = {}
    for _, band_names in maps.values():
        for code, name in (band_names or {}).items():
            previous_name = names.setdefault(code, name)
            if len(set(normalize_labels([name, previous_name]))) > 1 and code not in declared_names:
                raise InputError(
                    f"The maps name class {code} both {previous_name!r} and {name!r}.",
                    Message(t"Recode them to one legend, or name it in {Option('classes')}."),
                )
    legend = Legend.from_names(names)
    if not isinstance(classes, Mapping):
        declared_names = {label: label for label in _to_list(classes)}
        known_keys = legend.names | legend.aliases
        keys = normalize_labels(declared_names)
        pairs = zip(declared_names, keys, strict=True)
        declared_names = {label: label for label, key in pairs if key not in known_keys}
    declared = Legend.from_names(declared_names)
    return Legend(legend.names | declared.names, legend.aliases | declared.aliases)


def _to_list(classes: Any) -> list[Hashable]:
    if classes is None:
        return []
    return [classes] if np.isscalar(classes) else list(classes)


def _list_classes(
    reference: pd.Series, maps: dict[Hashable, MapValues], legend: Legend, classes: Any
) -> dict[LabelKey, Hashable]:
    """Return the name, by key, of each class that is in the sample or in `classes`."""
    map_labels = [label for values, _ in maps.values() for label in values.dropna()]
    names = find_spellings(map_labels) | legend.names
    keys = sort_keys(normalize_labels([*map_labels, *_to_list(classes)], legend.aliases))
    reference_keys = normalize_labels(reference, legend.aliases)
    is_unknown = np.array([key is not None and key not in names for key in reference_keys], bool)
    if is_unknown.any():
        raise InputError(
            f"The reference labels {format_values(reference[is_unknown].unique())}, in "
            f"{describe_rows(reference, is_unknown)}, are not among the classes "
            f"{format_values([names[key] for key in sort_keys(names)], 25)}.",
            Message(
                t"Correct them, or declare a class that the map lacks with {Option('classes')}."
            ),
        )
    return {key: names[key] for key in sort_keys([*keys, *reference_keys])}


def _parse_numbers(column: pd.Series, name: Hashable) -> Floats:
    keys = normalize_labels(column)
    is_invalid = np.array([isinstance(key, str) or key in (np.inf, -np.inf) for key in keys], bool)
    if is_invalid.any():
        raise InputError(
            f"{name!r} has {format_values(column[is_invalid].unique())} in "
            f"{describe_rows(column, is_invalid)}, but a continuous map needs finite numbers.",
            Message(t"Correct or clear those values, or pass {Option('kind', 'classes')}."),
        )
    return keys.astype(float)
