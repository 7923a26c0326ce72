"""The adapter for every `rasters` argument: named bands from any number of sources."""

import glob
import sys
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import pyproj

from splitgeo.base.arrays import Bools, Floats
from splitgeo.base.errors import (
    InputError,
    InputTypeError,
    format_count,
    format_values,
    import_optional,
)
from splitgeo.base.messages import Message, Option
from splitgeo.geo.locations import Locations
from splitgeo.rasters.classes import resolve_flags
from splitgeo.rasters.grid import RasterGrid, RasterShape, RasterWindow
from splitgeo.rasters.source import (
    VALUES_PER_READER,
    Band,
    ConstantSource,
    RasterSource,
    get_file_name,
)

if TYPE_CHECKING:
    import xarray as xr
    from rasterio.io import DatasetReader

type Raster = str | PathLike[str] | DatasetReader | xr.DataArray | xr.Dataset
type Rasters = Raster | Collection[Rasters] | Mapping[str, Raster | float] | RasterStack
type Nodata = float | Mapping[str, float] | None
#: Decoded values by band name, with NaN for missing cells.
type BandArrays = dict[str, np.ndarray]

RASTER_TYPES_HINT = (
    "Pass a path, a pattern, a list or dict of them, a rasterio dataset or an xarray object."
)
SET_CRS_HINT = Message(
    t"Set the data's CRS, with {Option('crs', python='data.set_crs(...) or crs=')}."
)
NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf")
#: Sidecar files, which a broad glob pattern would otherwise match as rasters.
IGNORED_SUFFIXES = (".xml", ".ovr", ".msk", ".tfw", ".prj", ".hdr", ".dbf", ".cpg", ".qml", ".gri")


@dataclass(frozen=True, eq=False)
class RasterStack:
    """Raster sources with distinct band names. The sources may be on different grids."""

    sources: tuple[RasterSource, ...]

    def __repr__(self) -> str:
        return f"<rasters with the bands {format_values(self.bands)}>"

    @cached_property
    def bands(self) -> dict[str, Band]:
        return {band.name: band for source in self.sources for band in source.bands}

    @cached_property
    def grid(self) -> RasterGrid:
        """The common grid of the sources. Raises InputError if their grids differ."""
        self.check_common_grid()
        return self.sources[0].grid

    @cached_property
    def grid_groups(self) -> list[RasterStack]:
        """A stack for each distinct grid."""
        groups: list[list[RasterSource]] = []
        for source in self.sources:
            for group in groups:
                if group[0].grid.matches(source.grid):
                    group.append(source)
                    break
            else:
                groups.append([source])
        return [RasterStack(tuple(group)) for group in groups]

    @property
    def is_lazy(self) -> bool:
        return any(source.is_lazy for source in self.sources)

    @property
    def tile_shape(self) -> RasterShape:
        return self.sources[0].tile_shape

    @property
    def tiles_per_reader(self) -> int:
        height, width = self.tile_shape
        return VALUES_PER_READER // (height * width * len(self.bands)) + 1

    def select(self, names: Collection[Hashable]) -> RasterStack:
        """Return a stack with only the bands in `names`, such as a model's features."""
        if missing := [name for name in names if name not in self.bands]:
            dict_hint = (
                f' A dict renames it, as in {{{missing[0]!r}: "a.tif"}}, or sets a constant, as in '
                f"[rasters, {{{missing[0]!r}: 1}}]."
            )
            raise InputError(
                f"The rasters have no band named {format_values(missing, 25)}. Their bands are: "
                f"{format_values(self.bands, 50)}.",
                Message(
                    t"A band is named by its description, or else its file."
                    t"{Option('', python=dict_hint)}"
                ),
            )
        sources = []
        for source in self.sources:
            if bands := tuple(band for band in source.bands if band.name in names):
                sources.append(replace(source, bands=bands))
        # A constant may have taken its grid from a source that is no longer selected.
        grids = [source.grid for source in sources if not isinstance(source, ConstantSource)]
        for index, source in enumerate(sources):
            if grids and isinstance(source, ConstantSource):
                sources[index] = replace(source, grid=grids[0])
        return RasterStack(tuple(sources))

    def crop(self, window: RasterWindow) -> RasterStack:
        """Return a stack of the cells in `window` of the common grid."""
        return RasterStack(tuple(source.crop(window) for source in self.sources))

    def add_nodata(self, nodata: float | Mapping[str, float]) -> RasterStack:
        """Return the stack with an additional nodata value for every band, or for named bands."""
        by_band = nodata if isinstance(nodata, Mapping) else dict.fromkeys(self.bands, nodata)
        if not all(isinstance(value, Real) for value in by_band.values()):
            raise InputTypeError(
                Message(t"{Option('nodata', nodata)} is not numeric."),
                "Pass a number, or a number for each band name.",
            )
        if unknown := [name for name in by_band if name not in self.bands]:
            raise InputError(
                f"nodata names {format_values(unknown)}, but the bands are: "
                f"{format_values(self.bands, 50)}.",
                "Use those names.",
            )
        return RasterStack(tuple(source.add_nodata(by_band) for source in self.sources))

    def fill_missing_crs(self, crs: pyproj.CRS | None) -> RasterStack:
        """Return the stack with `crs` assigned to each source that has none."""
        sources = [
            replace(source, grid=replace(source.grid, crs=source.grid.crs or crs))
            for source in self.sources
        ]
        return RasterStack(tuple(sources))

    def check_common_grid(self) -> None:
        """Raise InputError if the sources' grids differ."""
        first, *others = (group.sources[0] for group in self.grid_groups)
        if others:
            raise InputError(
                f"The rasters' grids differ: {first.label} has {first.grid}, but "
                f"{others[0].label} has {others[0].grid}.",
                "Resample them to one grid first, with gdalwarp or .rio.reproject_match().",
            )

    def check_has_crs(self) -> None:
        """Raise InputError if a source has no CRS."""
        for source in self.sources:
            if source.grid.crs is None:
                raise InputError(
                    f"The raster {source.label} has no CRS, so its cells are not georeferenced.",
                    "Set one with `rio edit-info --crs` or rioxarray's .rio.write_crs().",
                )

    def check_crs_compatible(self, crs: pyproj.CRS | None) -> None:
        """Raise InputError unless the data and the sources all have a CRS, or none has one."""
        if crs is not None:
            self.check_has_crs()
            return
        for source in self.sources:
            if source.grid.crs is not None:
                raise InputError(
                    f"The raster {source.label} has a CRS, but the data has no CRS.", SET_CRS_HINT
                )

    def make_no_overlap_error(self, locations: Locations) -> InputError:
        """Return the error for `locations` that all lie outside the common grid."""
        x, y = locations.xy[0]
        return InputError(
            f"None of the data's {format_count(len(locations), 'row')} lies on the raster "
            f"{self.sources[0].label}, which has {self.grid}. The first row is at ({x:.10g}, "
            f"{y:.10g}) in {'no CRS' if locations.crs is None else locations.crs.name}.",
            "Check the CRS of each, and that x and y are not swapped.",
        )

    @contextmanager
    def open_reader(self) -> Iterator[Callable[[RasterWindow], BandArrays]]:
        """Yield a function that reads and decodes a window of the common grid, in one thread."""
        with ExitStack() as resources:
            readers = [resources.enter_context(source.open_reader()) for source in self.sources]

            def read_window(window: RasterWindow) -> BandArrays:
                layers = []
                for source, read in zip(self.sources, readers, strict=True):
                    layers += source.decode(read(window))
                return dict(zip(self.bands, layers, strict=True))

            yield read_window

    def read(self, window: RasterWindow) -> BandArrays:
        with self.open_reader() as read_window:
            return read_window(window)

    def sample(self, xy: Floats, crs: pyproj.CRS | None) -> BandArrays:
        """Return each band's value in the cell that contains each point."""
        layers: BandArrays = {}
        for group in self.grid_groups:
            inside, rows, columns = group.grid.find_cells(xy, crs)
            for source in group.sources:
                values = np.full((len(source.bands), len(xy)), np.nan)
                values[:, inside] = source.read_cells(rows, columns)
                layers.update(zip((band.name for band in source.bands), values, strict=True))
        return layers

    def read_overview(
        self, max_size: int, grid: RasterGrid | None = None
    ) -> tuple[BandArrays, RasterGrid]:
        """Sample every band on `grid`, coarsened to at most `max_size` rows and columns."""
        coarse = (grid or self.grid).coarsen(max_size)
        layers = self.sample(coarse.compute_all_centers(), coarse.crs)
        return {name: layer.reshape(coarse.shape) for name, layer in layers.items()}, coarse


def open_rasters(rasters: Rasters, nodata: Nodata = None) -> RasterStack:
    """Read the metadata of rasters. The result can be passed wherever rasters are accepted.

    Args:
        rasters: A path, a pattern, a rasterio dataset, an xarray object, or a list or dict of them.
        nodata: A fill value that the rasters do not declare, or a dict of them by band name. It is
            the stored value, before scale and offset. Declared nodata values still apply.

    Examples:
        >>> import splitgeo as sg
        >>> rasters = open_rasters(sg.datasets.make_forest_rasters(n_across=50), nodata=-32767)
    """
    if nodata is not None:
        return open_rasters(rasters).add_nodata(nodata)
    if isinstance(rasters, RasterStack):
        return rasters
    import_optional("rasterio", "raster", "Reading rasters")
    members = list(_iterate_named_members(rasters))
    sources_by_member = [
        [] if _is_constant(key, value) else _open_sources(value, key) for key, value in members
    ]
    template = next((source for group in sources_by_member for source in group), None)
    if template is None:
        raise InputError("No rasters were given.", RASTER_TYPES_HINT)
    sources: list[RasterSource] = []
    for (key, value), member_sources in zip(members, sources_by_member, strict=True):
        if _is_constant(key, value):
            sources.append(ConstantSource.from_value(str(key), float(value), template))
        sources += map(resolve_flags, member_sources)
    _validate_unique_names(sources)
    return RasterStack(tuple(sources))


def apply_nodata(data: object, nodata: Nodata) -> object:
    """Return `data`, which may be a table or rasters, with `nodata` declared in its bands."""
    if nodata is None:
        return data
    if not is_rasters(data):
        raise InputError(
            f"nodata={nodata!r} applies to rasters, but the new data is a {type(data).__name__}.",
            "Omit nodata. In a table, replace the fill value with NaN.",
        )
    return open_rasters(data, nodata)


def compute_valid_mask(layers: BandArrays) -> Bools:
    """Return whether each cell has a value in every band."""
    return ~np.logical_or.reduce([np.isnan(layer) for layer in layers.values()])


def is_rasters(argument: object) -> TypeGuard[Rasters]:
    """Return whether `argument` is rasters, as opposed to a table or geometries."""
    members = (
        value for key, value in _iterate_named_members(argument) if not _is_constant(key, value)
    )
    first = next(_iterate_leaves(next(members, None)), None)
    if _is_xarray(first):
        return len(first.dims) > 1
    return isinstance(first, str | PathLike | RasterStack) or _is_rasterio_dataset(first)


def has_open_datasets(rasters: Rasters) -> bool:
    """Return whether `rasters` contains a rasterio dataset, which cannot be pickled."""
    return any(map(_is_rasterio_dataset, _iterate_leaves(rasters)))


def _validate_unique_names(sources: list[RasterSource]) -> None:
    counts = Counter(band.name for source in sources for band in source.bands)
    name, count = counts.most_common(1)[0]
    if count == 1:
        return
    labels = [source.label for source in sources for band in source.bands if band.name == name]
    dict_hint = ' A dict names bands, as in {"may": "a.tif", "june": "b.tif"}.'
    raise InputError(
        f"{count} bands are named {name!r}, in {', '.join(labels[:5])}.",
        Message(
            t"Rename them, or join the tiles of one mosaic with gdalbuildvrt."
            t"{Option('', python=dict_hint)}"
        ),
    )


def _iterate_named_members(rasters: object) -> Iterator[tuple[str | None, Any]]:
    """Yield each raster or constant with its dict key, or with None if it has no key."""
    if isinstance(rasters, dict):
        yield from ((str(key), value) for key, value in rasters.items())
    elif isinstance(rasters, list | tuple):
        for member in rasters:
            yield from _iterate_named_members(member)
    else:
        yield None, rasters


def _iterate_leaves(value: object) -> Iterator[object]:
    if isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _iterate_leaves(member)
    else:
        yield value


def _open_sources(raster: object, key: str | None) -> list[RasterSource]:
    from splitgeo.rasters import gdal_source

    if isinstance(raster, list | tuple | set | Iterator):
        members = sorted(raster) if isinstance(raster, set | Iterator) else raster
        return [source for member in members for source in _open_sources(member, key)]
    if _is_rasterio_dataset(raster):
        return [gdal_source.open_dataset(raster, key)]
    if _is_xarray(raster):
        import_optional("rioxarray", "raster", "Reading xarray")
        from splitgeo.rasters.xarray_source import open_xarray

        return open_xarray(raster, key)
    if not isinstance(raster, str | PathLike):
        raise InputTypeError(f"A {type(raster).__name__} is not a raster.", RASTER_TYPES_HINT)
    sources: list[RasterSource] = []
    for path in _expand_pattern(fspath(raster)):
        if get_file_name(path).lower().endswith(NETCDF_SUFFIXES):
            import_optional("rioxarray", "raster", "Reading NetCDF")
            from splitgeo.rasters.xarray_source import open_netcdf

            sources += open_netcdf(path, key)
        else:
            sources.append(gdal_source.open_file(path, key))
    return sources


def _expand_pattern(pattern: str) -> list[str]:
    """Return the files that match a path or glob pattern. URLs and GDAL addresses are unchanged."""
    path = Path(pattern).expanduser()
    if path.exists():
        return [str(path.absolute())]
    if "://" in pattern or pattern.startswith("/vsi") or glob.escape(pattern) == pattern:
        return [pattern]
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    matches = [match for match in matches if not match.lower().endswith(IGNORED_SUFFIXES)]
    if not matches:
        raise InputError(f"No raster matches {pattern!r}.", f"Paths are relative to {Path.cwd()}.")
    return [str(Path(match).absolute()) for match in matches]


def _is_constant(key: str | None, value: object) -> bool:
    return key is not None and isinstance(value, Real)


def _is_rasterio_dataset(value: object) -> bool:
    return hasattr(value, "read_masks")


def _is_xarray(value: object) -> TypeGuard[xr.DataArray | xr.Dataset]:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray | xarray.Dataset)
