"""Runs rows in batches, and gives the outputs as columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .._errors import Error, InvalidError
from .._session import Session
from .._types import Array
from ._rows import Rows


def _run(session: Session, rows: Rows, batch: list[int], outputs: Sequence[str]) -> dict[str, Array]:
    """Each result has the rows as its first axis."""
    results = session.run(rows.feeds(batch), outputs)
    is_batch = rows.adds_axis(batch[0])
    for name, result in results.items():
        if not is_batch:
            result = result[np.newaxis]
        elif result.shape[:1] != (len(batch),):
            raise InvalidError(
                f"the output {name!r} has the shape {list(result.shape)} for a batch of {len(batch)}",
                "leave it out of `outputs`, or give each row the batch axis too, so that it runs alone",
            )
        # Arrow lacks these types, and float32 holds all their values.
        results[name] = result.astype(np.float32) if result.dtype.type.__module__ == "ml_dtypes" else result
    return results


def _column(batches: list[list[int]], parts: list[Array]) -> Array:
    count = sum(map(len, batches))
    if len({part.shape[1:] for part in parts}) == 1:
        column = np.empty((count, *parts[0].shape[1:]), parts[0].dtype)
        for batch, part in zip(batches, parts, strict=True):
            column[batch] = part
        return column
    column = np.empty(count, object)
    for batch, part in zip(batches, parts, strict=True):
        for row, item in zip(batch, part, strict=True):
            column[row] = item
    return column


def predict(
    session: Session, rows: Rows, outputs: Sequence[str], batch_size: int, describe: Callable[[int], str]
) -> dict[str, Array]:
    """The columns are in the order of the rows. An error has a note from `describe`, about its row."""
    batches = list(rows.batches(batch_size))
    results = []
    for batch in batches:
        try:
            results.append(_run(session, rows, batch, outputs))
        except Error as of_batch:
            for row in batch:
                try:
                    _run(session, rows, [row], outputs)
                except Error as of_row:
                    of_row.add_note(f"in {describe(row)}")
                    raise of_row from None
            of_batch.add_note(f"in a batch of {len(batch)} rows, each of which runs alone: try batch_size=1")
            raise
    return {name: _column(batches, [result[name] for result in results]) for name in outputs}
