"""Lightweight Dask graph primitives: map, tree reduction and shuffle.

`dask.delayed` copies the graph behind each task that it creates, which after a shuffle is
quadratic in the partition count. A `Node` only references its dependencies.
"""

import operator
import uuid
from collections import UserDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.optimization import cull

from splitgeo.core.units import argsort_codes
from splitgeo.data.table import build_empty_data_error

#: A destination index and serialized records. Dask's shuffle sorts its rows several times, which
#: is negligible when thousands of records form one row.
type Packet = tuple[int, bytes]


@dataclass(frozen=True, eq=False)
class Node:
    """A lazy value: the task `key` in `layer`. Several nodes may share a layer."""

    key: Hashable
    layer: Mapping
    dependencies: Sequence[Node] = ()


class _Layer(UserDict):
    """Tasks with a random token, so that Dask does not hash the data in them."""

    def __init__(self, tasks: Mapping) -> None:
        super().__init__(tasks)
        self.token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token


class _NodeCollection:
    """A Dask collection whose value is the list of some nodes' values."""

    __dask_scheduler__ = staticmethod(dask.threaded.get)

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.tasks: dict = {}
        self.output_keys = [node.key for node in nodes]
        self.token = uuid.uuid4().hex
        pending = list(nodes)
        visited_layers = set()
        while pending:
            node = pending.pop()
            if id(node.layer) not in visited_layers:
                visited_layers.add(id(node.layer))
                self.tasks.update(node.layer)
                pending += node.dependencies

    def __dask_graph__(self) -> dict:
        return self.tasks

    def __dask_keys__(self) -> list[Hashable]:
        return self.output_keys

    def __dask_tokenize__(self) -> str:
        return self.token

    @staticmethod
    def __dask_optimize__(graph: Mapping, keys: list, **options: object) -> dict:
        return cull(dict(graph), keys)[0]

    def __dask_postcompute__(self) -> tuple[Callable, tuple]:
        return list, ()

    def __dask_postpersist__(self) -> tuple[Callable, tuple]:
        return lambda results: [Node(key, {key: results[key]}) for key in self.output_keys], ()


def map_tasks(function: Callable[..., object], *iterables: Iterable[object]) -> list[Node]:
    """A lazy `map`. An argument may be a node, or a list that contains nodes.

    `function` is stored in the graph once, however much data it holds.
    """
    function_name = getattr(function, "func", function).__name__.strip("_<>")
    name = f"{function_name}-{uuid.uuid4().hex}"
    function_key = f"function-{name}"
    function_node = Node(function_key, {function_key: function})

    def create_task(index: int, arguments: Sequence[object]) -> Node:
        dependencies: list[Node] = []

        def replace_nodes(argument: object) -> object:
            if isinstance(argument, Node):
                dependencies.append(argument)
                return argument.key
            return list(map(replace_nodes, argument)) if isinstance(argument, list) else argument

        key = (name, index)
        task = (operator.call, *map(replace_nodes, [function_node, *arguments]))
        return Node(key, {key: task}, dependencies)

    argument_lists = zip(*iterables, strict=True)
    return [create_task(index, arguments) for index, arguments in enumerate(argument_lists)]


def compute_nodes(nodes: Sequence[Node]) -> list:
    """Compute the nodes' values."""
    return dask.compute(_NodeCollection(nodes), traverse=False)[0] if nodes else []


def persist_nodes(nodes: Sequence[Node]) -> list[Node]:
    """Compute the nodes and retain their values: on a cluster's workers, else in this process."""
    return dask.persist(_NodeCollection(nodes), traverse=False)[0]


def collect_lists(lists: Sequence[Node]) -> list:
    """Compute nodes whose values are lists, and concatenate them."""
    return [value for values in compute_nodes(lists) for value in values]


def reduce_lists[Value](lists: Sequence[Node], merge: Callable[[list[Value]], Value]) -> Value:
    """Compute `merge` of all values in `lists`, some of which may be empty."""
    return compute_nodes([build_reduction(lists, merge)])[0]


def build_reduction[Value](lists: Sequence[Node], merge: Callable[[list[Value]], Value]) -> Node:
    """Build `reduce_lists` as a binary tree, so that few values are in memory at once."""

    def merge_pair(first: list[Value], second: list[Value]) -> list[Value]:
        return [merge([*first, *second])] if first or second else []

    def merge_root(values: list[Value]) -> Value:
        if not values:
            raise build_empty_data_error()
        return merge(values)

    while len(lists) > 1:
        unpaired = lists[-1:] if len(lists) % 2 else []
        lists = [*map_tasks(merge_pair, lists[:-1:2], lists[1::2]), *unpaired]
    return map_tasks(merge_root, lists)[0]


def get_partition_nodes(frame: dd.DataFrame) -> list[Node]:
    """Return a node for each partition of `frame`, without further optimization."""
    partitions = frame.to_delayed(optimize_graph=False)
    layer = dict(partitions[0].dask)
    return [Node(partition.key, layer) for partition in partitions]


def to_dask_frame(
    partitions: Sequence[Node], meta: object, divisions: object = None
) -> dd.DataFrame:
    """Assemble a Dask frame or series from a node for each partition."""
    collection = _NodeCollection(partitions)
    divisions = divisions or (None,) * (len(partitions) + 1)
    layer = _Layer(collection.tasks)
    return dd.from_graph(layer, meta, divisions, collection.output_keys, "splitgeo")


def pack_records(records: np.ndarray, destinations: np.ndarray) -> Iterator[Packet]:
    """Group `records` into one packet for each of their `destinations`."""
    if len(records) == 0:
        return
    records = records.take(argsort_codes(destinations))
    sizes = np.bincount(destinations)
    ends = np.cumsum(sizes)
    starts = ends - sizes
    for destination in np.flatnonzero(sizes).tolist():
        yield destination, records[starts[destination] : ends[destination]].tobytes()


def shuffle_packets(packets: Sequence[Node], destination_count: int) -> list[Node]:
    """Return, for each destination, a frame whose `payload` column holds its packets.

    Dask's shuffle buffers the packets on disk, and restarts if a worker is lost.
    """
    frame = to_dask_frame(map_tasks(_to_packet_frame, packets), _to_packet_frame([]))
    # With fewer output than input partitions, Dask would first concatenate the inputs.
    divisions = list(range(max(destination_count, len(packets)) + 1))
    shuffled = frame.set_index("destination", divisions=divisions).optimize()
    return get_partition_nodes(shuffled)[:destination_count]


def _to_packet_frame(packets: list[Packet]) -> pd.DataFrame:
    """Concatenate the packets into one row for each destination."""
    payloads = defaultdict(list)
    for destination, payload in packets:
        payloads[destination].append(payload)
    columns = {"destination": list(payloads), "payload": list(map(b"".join, payloads.values()))}
    return pd.DataFrame(columns).astype({"destination": np.int64, "payload": object})
