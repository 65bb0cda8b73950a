"""`check_dataset`, `infer` and `fuzz`. Each refuses what it can before any worker starts."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from .. import _core
from .._commands import _named_samples, _require_tolerance, _sizes
from .._errors import Error, InvalidError, UnsupportedError
from .._session import Session
from .._types import Inputs, ModelSource, PathLike, Precision, simulated_element
from . import _stages
from ._parcel import Shipment, load, pack
from ._report import MergedReport, report_of
from ._rows import match_columns, require_columns
from ._shards import SEED_BITS, Search
from ._start import init, require_ray
from ._tally import Case, Tally

if TYPE_CHECKING:
    from ray.data import Dataset

    from .._core import CheckRow

_CASES_IN_A_SHARD = 250  # A shard steers by its own cases alone, so it must not be short.
_MOST_BLOCKS_OF_SHARDS = 10_000


def _require_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        is_default = count is None and name in ("shards", "workers")
        if not (is_default or (isinstance(count, numbers.Integral) and count >= 1)):
            raise InvalidError(f"{name} is {count!r}", "give a whole number from 1 up")


def _options(tolerance: float, precision: Precision | None, clamp: bool, backward: bool) -> CheckRow:
    _require_tolerance(tolerance)
    return float(tolerance), simulated_element(precision), bool(clamp), bool(backward)


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _chosen_outputs(session: Session, outputs: Sequence[str] | None) -> list[str]:
    kinds = {port.name: port.kind for port in session.outputs}
    names = _names(outputs or list(kinds))
    for name in names:
        if name not in kinds:
            raise InvalidError(f"the model has no output {name!r}", f"its outputs are {list(kinds)}")
        if kinds[name] != "tensor":
            raise UnsupportedError(
                f"the output {name!r} is no tensor, so it makes no column", "leave it out of `outputs`"
            )
    return names


def _columns_of(dataset: Dataset) -> list[str]:
    require_ray()
    import ray.data

    if not isinstance(dataset, ray.data.Dataset):
        raise TypeError(f"a dataset is a ray.data.Dataset, not {type(dataset).__name__}")
    init()
    columns: list[str] | None = dataset.columns()
    if not columns:
        raise InvalidError("the dataset is empty", "give at least one row")
    return columns


def check_dataset(
    model: ModelSource,
    dataset: Dataset,
    *,
    columns: Mapping[str, str] | None = None,
    id_column: str | None = None,
    batch_size: int = 64,
    precision: Precision | None = None,
    clamp: bool = True,
    backward: bool = False,
    tolerance: float = 0.01,
    suppressions: PathLike = "",
    signature: str = "",
    threads: int = 1,
    workers: int | None = None,
) -> MergedReport:
    """Runs every row of a dataset under the sanitizer, and merges the findings by node.

    columns: the column of each input that has none of its own name.
    id_column: its value names a row, beside the row's position.
    batch_size: the most rows in one run. The rows of a batch that raises any suspicion are run again alone.
    threads: those of one worker, and the CPUs that it takes from Ray.
    workers: the most that work at once. The default is as many as fit.

    The other options are those of `tensorsan.check` and `tensorsan.load`.
    """
    _require_counts(batch_size=batch_size, threads=threads, workers=workers)
    options = _options(tolerance, precision, clamp, backward)
    session = load(model, signature)
    report_of(session, Tally(), suppressions=suppressions)  # Refuses a bad file.
    present = _columns_of(dataset)
    matched = match_columns(session.inputs, present, columns)
    ids = [] if id_column is None else [id_column]
    require_columns(ids, present, "to name its rows")

    shipment = Shipment(pack(model, session, signature), threads)
    needed = _stages.in_order(dataset).select_columns(_names([*matched.values(), *ids]))
    # The gradient of a batch is a sum, which says little of its rows.
    arguments = shipment, matched, id_column, options, 1 if backward else batch_size
    tally = Tally()
    _stages.gather(_stages.mapped(needed, _stages.check_block, arguments, threads, workers), tally)
    if tally.runs == 0:
        raise InvalidError("the dataset is empty", "give at least one row")
    fact = f"{tally.runs} row{'s' * (tally.runs != 1)}"
    return report_of(session, tally, suppressions=suppressions, id_column=id_column, fact=fact)


def infer(
    model: ModelSource,
    dataset: Dataset,
    *,
    columns: Mapping[str, str] | None = None,
    outputs: Sequence[str] | None = None,
    keep: Sequence[str] | None = None,
    batch_size: int = 64,
    signature: str = "",
    threads: int = 1,
    workers: int | None = None,
) -> Dataset:
    """Gives a lazy dataset with the kept columns, and a column for each output.

    outputs: the default is all.
    keep: the columns to pass on. The default is those that the model does not read.

    The other options are those of `check_dataset`.
    """
    _require_counts(batch_size=batch_size, threads=threads, workers=workers)
    session = load(model, signature)
    if session._model.keeps_state():
        raise UnsupportedError(
            "the model keeps variables from run to run, so a row's outputs would depend on its worker",
            "run it in one process with tensorsan.load, or choose a signature that writes no variable",
        )
    names = _chosen_outputs(session, outputs)
    present = _columns_of(dataset)
    matched = match_columns(session.inputs, present, columns)
    kept = [name for name in present if name not in matched.values()] if keep is None else _names(keep)
    require_columns(kept, present, "to keep")
    for name in kept:
        if name in names:
            raise InvalidError(
                f"{name!r} is both a kept column and an output",
                "leave it out of `keep`, or rename the column",
            )

    arguments = Shipment(pack(model, session, signature), threads), matched, names, kept, batch_size
    needed = dataset.select_columns(_names([*matched.values(), *kept]))
    return _stages.mapped(needed, _stages.infer_block, arguments, threads, workers)


def fuzz(
    model: ModelSource,
    inputs: Inputs | None = None,
    *,
    cases: int,
    shards: int | None = None,
    seed: int = 0,
    samples: Iterable[Inputs] | None = None,
    dims: Mapping[str, int] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    precision: Precision | None = None,
    clamp: bool = True,
    backward: bool = False,
    tolerance: float = 0.01,
    suppressions: PathLike = "",
    signature: str = "",
    threads: int = 1,
    workers: int | None = None,
) -> MergedReport:
    """Checks `cases` awkward inputs, in shards with seeds of their own, and merges the findings by node.

    shards: the default is one for every 250 cases. The result depends on this, and not on `workers`.

    The other options are those of `tensorsan.check` and `check_dataset`.
    """
    _require_counts(cases=cases, shards=shards, threads=threads, workers=workers)
    if not (isinstance(seed, numbers.Integral) and 0 <= seed < 1 << SEED_BITS):
        raise InvalidError(
            f"the seed is {seed!r}", f"give a whole number from 0 up, and below 2**{SEED_BITS}"
        )
    cases = int(cases)
    shards = int(min(shards or -(-cases // _CASES_IN_A_SHARD), cases))
    options = _options(tolerance, precision, clamp, backward)
    session = load(model, signature)
    report_of(session, Tally(), suppressions=suppressions)  # Refuses a bad file.

    tally, starts = Tally(), []
    for name, sample in _named_samples(inputs, samples, cases):
        starts.append(copy.deepcopy(session._by_name(sample)))  # An iterator may reuse its arrays.
        try:
            evidence, _ = _core.examine(session._model, starts[-1], options)
        except Error as error:
            raise type(error)(f"{name}: {error.message}", error.help) from None
        tally.add(Case((tally.runs,), starts[-1], name=name), evidence)
        tally.runs += 1
    bounds = [f"{name}={low}:{high}" for name, (low, high) in (ranges or {}).items()]
    search = Search(starts, options, cases, shards, int(seed), _sizes(dims), bounds)
    searched = search.searched_ranges(session)

    init()
    import ray.data

    numbered = ray.data.range(shards, override_num_blocks=min(shards, _MOST_BLOCKS_OF_SHARDS))
    arguments = Shipment(pack(model, session, signature), threads), ray.put(search)
    _stages.gather(
        _stages.mapped(_stages.in_order(numbered), _stages.fuzz_block, arguments, threads, workers), tally
    )
    fact = f"{cases} fuzz case{'s' * (cases != 1)} of seed {seed}"
    return report_of(session, tally, suppressions=suppressions, ranges=searched, fact=fact)
