"""Read a Dask frame in chunks: selected columns, and a bounded number of rows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import shapely
from dask.dataframe.utils import make_meta

from splitgeo.base.arrays import Floats
from splitgeo.base.errors import InputError, InputTypeError, import_optional
from splitgeo.base.messages import Message, Option
from splitgeo.base.values import is_geometry_dtype
from splitgeo.data.containers import to_container
from splitgeo.data.locate import CoordinateColumns, find_locations
from splitgeo.distributed.extent import Extent, compute_checksum, find_anchors, measure_extent
from splitgeo.distributed.graphs import (
    Node,
    compute_nodes,
    get_partition_nodes,
    map_tasks,
    reduce_lists,
)
from splitgeo.geo.crs import read_crs
from splitgeo.geo.locations import Locations
from splitgeo.io import wkb
from splitgeo.io.geoparquet import DEFAULT_CRS, parse_geometry_metadata

#: Larger partitions are processed in several chunks.
MAX_CHUNK_ROWS = 1 << 20

#: The CRS of each geometry column, the primary column first.
type GeometryColumns = dict[str, pyproj.CRS | None]


class ChunkId(NamedTuple):
    """The index of a partition, and of a chunk within it."""

    partition_index: int
    chunk_index: int


class Chunk(NamedTuple):
    """Consecutive rows of one partition. `locations` is None unless it was requested."""

    frame: pd.DataFrame
    locations: Locations
    id: ChunkId

    def get_column(self, name: Hashable) -> pd.Series:
        """Return a column or an index level."""
        return to_container(self.frame).column(name, "column")


@dataclass(frozen=True, eq=False)
class LocationReader:
    """Reads the locations of a partition.

    Attributes:
        columns: The x and y columns, or one column of shapely objects or WKB.
        template: Locations that define the CRS and the distance rule.
    """

    columns: tuple[Hashable, ...]
    template: Locations

    def read(self, frame: pd.DataFrame) -> Locations:
        """Read and validate the points of `frame`."""
        source = self._read_source(frame)
        locations = replace(self.template, source=source, index=frame.index)
        if locations.shapes is not None:
            raise InputError(
                "The Dask frame contains lines, polygons or multipoints, but only points can be "
                "split on Dask.",
                "Use a point for each row, such as representative_point(), and widen any buffer "
                "by the shapes' size. Or compute the frame, and split it in memory.",
            )
        return locations if source.ndim == 2 else replace(locations, source=locations.xy)

    def _read_source(self, frame: pd.DataFrame) -> np.ndarray:
        if len(self.columns) == 2:
            return find_locations(frame, coords=self.columns).source  # type: ignore[union-attr]
        column = frame[self.columns[0]]
        if is_geometry_dtype(column.dtype):
            crs = read_crs(column.array.crs)
            if crs is not None and not crs.equals(self.template.crs, ignore_axis_order=True):
                raise _make_mixed_crs_error()
            return np.asarray(column)
        try:
            return wkb.decode_locations(pa.array(column, pa.binary(), from_pandas=True))
        except (pa.ArrowException, shapely.errors.ShapelyError) as error:
            raise InputTypeError(
                f"Column {column.name!r} contains neither shapes nor WKB: {str(error)[:99]}.",
                "Read the files with dask_geopandas, or name the coordinate columns.",
            ) from None


@dataclass(frozen=True, eq=False)
class ChunkedFrame:
    """A Dask frame, with the means to read its locations if it has any.

    Attributes:
        wkb_columns: The CRS that the source files declare for each WKB column.
    """

    frame: dd.DataFrame
    location_reader: LocationReader | None
    wkb_columns: GeometryColumns = field(default_factory=dict)

    @classmethod
    def from_frame(
        cls,
        frame: dd.DataFrame,
        geometry: Hashable = None,
        outer_reader: LocationReader | None = None,
        *,
        coords: CoordinateColumns = None,
        crs: object = None,
        distance: str = "auto",
        wkb_columns: GeometryColumns | None = None,
        needs_locations: bool = True,
    ) -> ChunkedFrame:
        """Find the locations in `coords`, `outer_reader`, `geometry` or the frame, in that order.

        WKB with an unknown CRS is an error if `needs_locations`, and is otherwise plain bytes.
        """
        coords = None if coords is None else tuple(coords)
        meta = make_meta(frame)
        if wkb_columns is None:
            wkb_columns = _find_wkb_columns(frame)
        if outer_reader is not None and coords is None:
            template = find_locations(meta, outer_reader.template, crs=crs, distance=distance)
            assert template is not None
            return cls(frame, LocationReader(outer_reader.columns, template), wkb_columns)

        shape_columns = {
            name: meta[name].array.crs for name in meta if is_geometry_dtype(meta[name].dtype)
        }
        if shape_columns:
            import_optional("dask_geopandas", "dask", "A Dask frame with geometry")
        active_name = getattr(meta, "active_geometry_name", None)
        candidates = [
            name
            for name in [active_name, *shape_columns, *wkb_columns, "geometry"]
            if name in shape_columns or _is_binary_column(meta, name)
        ]
        columns = tuple(coords or ([geometry] if geometry is not None else candidates[:1]))
        if not columns:
            return cls(frame, None, wkb_columns)
        for name in columns:
            to_container(meta).column(name, "coords" if coords else "geometry")

        crs_by_column = wkb_columns | shape_columns
        is_declared = coords or crs is not None or distance == "planar"
        if not is_declared and columns[0] not in crs_by_column:
            if needs_locations:
                raise _make_unknown_crs_error(columns[0])
            return cls(frame, None, wkb_columns)
        column_crs = None if coords else crs_by_column.get(columns[0])
        empty_locations = Locations(np.empty((0, 2)), read_crs(column_crs))
        template = find_locations(meta, empty_locations, crs=crs, distance=distance)
        assert template is not None
        return cls(frame, LocationReader(columns, template), wkb_columns)

    @property
    def has_locations(self) -> bool:
        return self.location_reader is not None

    @property
    def global_location_reader(self) -> LocationReader:
        """The reader that gives any subset of the rows the full frame's distance rule."""
        return self._make_reader(self.extent.extremes)

    @cached_property
    def partition_count(self) -> int:
        return len(_get_stable_partitions(self.frame))

    @cached_property
    def extent(self) -> Extent:
        """The global properties of the locations, which precede any distance computation."""
        if self.location_reader is None:
            python_hint = 'coords=("x", "y") and crs=, or read the frame with dask_geopandas'
            coords = Option("coords", ("X", "Y"), python_hint)
            raise InputError(
                "No locations were found: the Dask frame has no geometry.",
                Message(t"Name the coordinates with {coords}."),
            )
        return measure_extent(self.location_reader.template, self._scan_locations)

    @cached_property
    def anchors(self) -> Floats:
        """The points that, appended to any chunk, give it the full frame's plane and grids."""
        return find_anchors(self.extent, self._scan_locations)

    def map_chunks(
        self,
        function: Callable[..., object],
        columns: Iterable[Hashable] | None,
        *partition_args: Sequence[object],
        with_locations: bool = False,
    ) -> list[Node]:
        """Return, for each partition, a lazy list of `function(chunk, *args)` for its chunks.

        Args:
            columns: The columns to read, or None for all.
            partition_args: Sequences with one argument, or node, for each partition.
            with_locations: Whether to read `Chunk.locations`.
        """
        if not with_locations:
            return self._map_chunks(function, columns, None, None, *partition_args)
        reader = self.global_location_reader
        return self._map_chunks(function, columns, reader, self.extent.checksums, *partition_args)

    def map_reduce[Value](
        self,
        function: Callable[[Chunk], Value],
        merge: Callable[[list[Value]], Value],
        columns: Iterable[Hashable] = (),
        *,
        with_locations: bool = False,
    ) -> Value:
        """Compute `merge` of the results of `function` on every chunk."""
        results = self.map_chunks(function, columns, with_locations=with_locations)
        return reduce_lists(results, merge)

    def _scan_locations[Value](
        self, template: Locations, function: Callable[[Locations], Value]
    ) -> list[list[Value]]:
        """Implement `LocationScanner`."""
        reader = self._make_reader(template)
        results = self._map_chunks(lambda chunk: function(chunk.locations), (), reader, None)
        return compute_nodes(results)

    def _make_reader(self, template: Locations) -> LocationReader:
        assert self.location_reader is not None
        return LocationReader(self.location_reader.columns, template)

    def _map_chunks(
        self,
        function: Callable[..., object],
        columns: Iterable[Hashable] | None,
        reader: LocationReader | None,
        checksums: Sequence[int | None] | None,
        *partition_args: Sequence[object],
    ) -> list[Node]:
        frame = self.frame
        if columns is not None:
            required = {*columns, *(reader.columns if reader else ())}
            frame = frame[[name for name in frame.columns if name in required]]
        partitions = _get_stable_partitions(frame)
        if len(partitions) != self.partition_count:
            raise make_frame_changed_error()
        checksums = checksums or [None] * len(partitions)
        process = partial(_process_partition, function, reader)
        return map_tasks(process, range(len(partitions)), partitions, checksums, *partition_args)


def make_frame_changed_error() -> InputError:
    """Create the error for a frame whose rows differ between two passes."""
    return InputError(
        "The rows in the Dask frame's partitions have changed since it was split.",
        "If its files were modified, split it again. If it is not deterministic, as after a "
        "repartition by size, persist or save it first.",
    )


def merge_geometry_columns(columns_by_file: Iterable[GeometryColumns]) -> GeometryColumns:
    """Merge the geometry columns of all files. Raise InputError if they disagree on a CRS."""
    merged: GeometryColumns = {}
    for columns in columns_by_file:
        for name, crs in columns.items():
            first_crs = merged.setdefault(name, crs)
            if crs is not None and not crs.equals(first_crs, ignore_axis_order=True):
                raise _make_mixed_crs_error()
    return merged


def read_parquet_footers(frame: dd.DataFrame) -> Iterator[pq.FileMetaData]:
    """Yield the footer of each Parquet file that `frame` reads.

    Dask has no public API for those files, so this uses its private `_dataset_info`.
    """
    for expression in frame.expr.walk():
        if hasattr(type(expression), "_dataset_info"):
            info = expression._dataset_info
            fragments = info["ds"].get_fragments() if "ds" in info else expression.fragments
            yield from (fragment.metadata for fragment in fragments)


def _find_wkb_columns(frame: dd.DataFrame) -> GeometryColumns:
    """Recover the CRS of each WKB column, which `dd.read_parquet` discards."""
    meta = make_meta(frame)
    binary_names = [name for name in frame.columns if _is_binary_column(meta, name)]
    if not binary_names:
        return {}
    return merge_geometry_columns(
        {
            name: read_crs(metadata.get("crs", DEFAULT_CRS))
            for name, metadata in parse_geometry_metadata(footer).items()
            if name in binary_names and metadata["encoding"] == "WKB"
        }
        for footer in read_parquet_footers(frame)
    )


def _is_binary_column(meta: pd.DataFrame, name: Hashable) -> bool:
    return name in meta and (meta[name].dtype == object or "binary" in str(meta[name].dtype))


def _get_stable_partitions(frame: dd.DataFrame) -> list[Node]:
    # Dask's full optimizer fuses partitions when few columns are read, so passes would differ.
    return get_partition_nodes(dd.DataFrame.simplify(frame))


def _process_partition[Value](
    function: Callable[..., Value],
    reader: LocationReader | None,
    partition_index: int,
    frame: pd.DataFrame,
    checksum: int | None,
    *args: object,
) -> list[Value]:
    if len(frame) == 0:
        return []
    try:
        locations: Any = None if reader is None else reader.read(frame)
        if checksum is not None and compute_checksum(locations.xy) != checksum:
            raise make_frame_changed_error()
        return [function(chunk, *args) for chunk in _iter_chunks(frame, locations, partition_index)]
    except InputError as error:
        context = f"This is in partition {partition_index} of the Dask frame."
        raise type(error)(*error.args, context) from None


def _iter_chunks(frame: pd.DataFrame, locations: Any, partition_index: int) -> Iterator[Chunk]:
    if len(frame) <= MAX_CHUNK_ROWS:
        yield Chunk(frame, locations, ChunkId(partition_index, 0))
        return
    for chunk_index, start in enumerate(range(0, len(frame), MAX_CHUNK_ROWS)):
        rows = slice(start, start + MAX_CHUNK_ROWS)
        chunk_locations: Any = None if locations is None else locations[rows]
        yield Chunk(frame.iloc[rows], chunk_locations, ChunkId(partition_index, chunk_index))


def _make_mixed_crs_error() -> InputError:
    return InputError(
        "The Dask frame's geometry is not all in the one CRS that the frame declares.",
        "Convert each file or partition to one CRS with to_crs, and declare it with set_crs.",
    )


def _make_unknown_crs_error(name: Hashable) -> InputError:
    return InputError(
        f"The CRS of column {name!r} is unknown: it contains no shapely objects, and no Parquet "
        "metadata describes it. Dask discards that metadata in persist().",
        Message(
            t"Declare the CRS in the spatial scheme, as in {Option('crs', 4326)}, or read the "
            t"files with dask_geopandas. For local coordinates with no CRS, use "
            t"{Option('distance', 'planar')}."
        ),
    )
