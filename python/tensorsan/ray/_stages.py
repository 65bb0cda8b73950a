"""What Ray Data runs on each block, and how the driver gathers it.

Ray Data hands on a task's results once, however often it ran the task, so the stages only return values.
"""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import Error, InvalidError
from .._session import Session
from ._narrow import check_rows
from ._parcel import Shipment
from ._predict import predict
from ._rows import BATCHES_IN_A_WINDOW, Rows
from ._shards import Search
from ._tally import Tally

if TYPE_CHECKING:
    import pyarrow
    from ray.data import Dataset

    from .._core import CheckRow

_LONGEST_DESCRIPTION = 300


def _rows_of(session: Session, table: pyarrow.Table, columns: Mapping[str, str]) -> Rows:
    from ray.data.block import BlockAccessor

    cells = BlockAccessor.for_block(table).to_numpy(sorted(set(columns.values())))
    return Rows(session.inputs, {name: cells[column] for name, column in columns.items()})


def _sealed(work: Callable[[], Tally]) -> dict[str, list[bytes]]:
    """An error of ours travels as a value, so that the driver raises it as it is."""
    try:
        return {"tally": [pickle.dumps(work())]}
    except Error as error:
        return {"tally": [pickle.dumps(error)]}


def check_block(
    table: pyarrow.Table,
    shipment: Shipment,
    columns: Mapping[str, str],
    id_column: str | None,
    options: CheckRow,
    batch_size: int,
) -> dict[str, list[bytes]]:
    def work() -> Tally:
        if table.num_rows == 0:
            return Tally()
        session = shipment.session()
        ids = None if id_column is None else table[id_column].to_pylist()
        return check_rows(session, _rows_of(session, table, columns), ids, options, batch_size)

    return _sealed(work)


def fuzz_block(table: pyarrow.Table, shipment: Shipment, search: Any) -> Iterator[dict[str, list[bytes]]]:
    """`search` is the reference to a Search."""
    import ray

    def work(shard: int) -> Tally:
        return Search.run(ray.get(search), shipment.session(), shard)

    for shard in table["id"].to_pylist():
        yield _sealed(functools.partial(work, shard))


def _describe(table: pyarrow.Table, row: int) -> str:
    import pyarrow

    scalars = [
        field.name
        for field in table.schema
        if not (pyarrow.types.is_nested(field.type) or isinstance(field.type, pyarrow.BaseExtensionType))
    ]
    cells = table.select(scalars or table.column_names).slice(row, 1).to_pylist()[0]
    return f"the row with {cells}"[:_LONGEST_DESCRIPTION]


def infer_block(
    table: pyarrow.Table,
    shipment: Shipment,
    columns: Mapping[str, str],
    outputs: Sequence[str],
    keep: Sequence[str],
    batch_size: int,
) -> Iterator[pyarrow.Table]:
    from ray.data.block import BlockAccessor

    session = shipment.session()
    step = batch_size * BATCHES_IN_A_WINDOW  # Outputs may be far larger than their block.
    for start in range(0, table.num_rows, step):
        part = table.slice(start, step)
        results = predict(
            session, _rows_of(session, part, columns), outputs, batch_size, functools.partial(_describe, part)
        )
        block = BlockAccessor.for_block(BlockAccessor.batch_to_block(results)).to_arrow()
        for place, name in enumerate(keep):
            block = block.add_column(place, name, part[name])
        yield block


def mapped(
    dataset: Dataset, stage: Callable[..., Any], arguments: tuple[Any, ...], threads: int, workers: int | None
) -> Dataset:
    """Tasks, unlike a pool of actors, cannot take all CPUs from the stages that feed them."""
    import ray

    most = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    if 0 < most < threads:  # With none at all, an autoscaler has yet to add the workers.
        raise InvalidError(f"threads is {threads}, and no node has more than {most:g} CPUs", "ask for fewer")
    return dataset.map_batches(
        stage,
        fn_args=arguments,
        batch_size=None,
        batch_format="pyarrow",
        num_cpus=int(threads),  # Ray refuses NumPy's integers.
        compute=ray.data.TaskPoolStrategy(size=workers and int(workers)),
    )


def in_order(dataset: Dataset) -> Dataset:
    """A copy whose blocks arrive in order, so that a row's position is known and results do not vary."""
    ordered = dataset.copy(dataset, _deep_copy=True)
    ordered.context.execution_options.preserve_order = True
    return ordered


def gather(tallies: Dataset, total: Tally) -> None:
    """Stops at the first refusal."""
    for batch in tallies.iter_batches(batch_size=None, batch_format="pyarrow"):
        for sealed in batch["tally"]:
            part = pickle.loads(sealed.as_py())
            if isinstance(part, Error):
                raise part
            total.extend(part)
            if total.refusal:
                return
