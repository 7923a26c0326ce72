"""Class and stratum labels, compared regardless of case, spacing and number format."""

import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from splitgeo.base.errors import InputError, format_values
from splitgeo.base.messages import Message, Option

type LabelKey = int | float | str


def normalize_label(label: object) -> LabelKey | None:
    """Return the key by which `label` is compared: a number, folded text, or None if missing."""
    if pd.isna(label):
        return None
    if not isinstance(label, Real):
        # CF's flag_meanings stores a space as an underscore.
        words = unicodedata.normalize("NFC", str(label)).replace("_", " ").split()
        text = " ".join(words).casefold()
        try:
            label = int(text) if text.isdecimal() else float(text)
        except ValueError:
            return {"": None, "true": 1, "false": 0}.get(text, text)
        if not np.isfinite(float(label)):
            return text
    return int(label) if float(label).is_integer() else float(label)  # type: ignore[arg-type]


def normalize_labels(labels: Iterable[object], aliases: Mapping | None = None) -> np.ndarray:
    """Return an object array of keys, with those in `aliases` replaced."""
    aliases = aliases or {}
    return np.array([aliases.get(key, key) for key in map(normalize_label, labels)], dtype=object)


def sort_keys(keys: Iterable[LabelKey | None]) -> list[LabelKey]:
    """Return the distinct keys that are not None: numbers in order, then text."""
    distinct = {key for key in keys if key is not None}
    return sorted(distinct, key=lambda key: (isinstance(key, str), key))


def find_spellings(labels: Iterable[object]) -> dict[LabelKey | None, Hashable]:
    """Return the most frequent spelling of each key, for display. A number is its own spelling."""
    counts = pd.Series([" ".join(str(label).split()) for label in labels]).value_counts()
    spellings = counts.sort_index().sort_values(kind="stable").index
    pairs = zip(normalize_labels(spellings), spellings, strict=True)
    return {key: spelling if isinstance(key, str) else key for key, spelling in pairs}


@dataclass(frozen=True)
class Legend:
    """The declared classes: `names` by key, and the key that each name is an alias of."""

    names: dict[LabelKey | None, Hashable]
    aliases: dict[LabelKey | None, LabelKey | None]

    @classmethod
    def from_names(cls, names_by_code: Mapping[Hashable, Hashable]) -> Legend:
        """Build a legend. A name that is blank, repeated or also a code is not an alias."""
        codes = normalize_labels(names_by_code)
        if len(sort_keys(codes)) < len(codes):
            raise InputError(
                Message(
                    t"{Option('classes')} has blank labels, or labels that differ only in case, "
                    t"spacing or number format: {format_values(names_by_code, 25)}."
                ),
                "Give each class a distinct label.",
            )
        name_keys = list(normalize_labels(names_by_code.values()))
        names, aliases = {}, {}
        for code, name_key, (label, name) in zip(
            codes, name_keys, names_by_code.items(), strict=True
        ):
            is_alias = name_key not in [None, *codes] and name_keys.count(name_key) == 1
            names[code] = name if is_alias else label
            if is_alias:
                aliases[name_key] = code
        return cls(names, aliases)
