"""Turns the rows of a table into a model's inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InvalidError
from .._session import Port
from .._types import Array

# Rows of one shape are sought among so many batches' worth of neighbours.
BATCHES_IN_A_WINDOW = 16


def require_columns(wanted: Iterable[str], present: Sequence[str], purpose: str) -> None:
    for name in wanted:
        if name not in present:
            raise InvalidError(
                f"the dataset has no column {name!r} {purpose}", f"its columns are {list(present)}"
            )


def match_columns(
    ports: Sequence[Port], present: Sequence[str], given: Mapping[str, str] | None
) -> dict[str, str]:
    """The column of each input that the dataset feeds."""
    given = given or {}
    names = [port.name for port in ports]
    for name, column in given.items():
        if name not in names:
            raise InvalidError(
                f"the model has no input {name!r}",
                f"`columns` maps inputs to columns, and the inputs are {names}",
            )
        require_columns([column], present, f"for the input {name!r}")
    matched = {}
    for port in ports:
        column = given.get(port.name, port.name)
        if column in present:
            matched[port.name] = column
        elif not (port.has_default or port.optional):
            raise InvalidError(
                f"the dataset has no column for the input {port.name!r}",
                f"give columns={{{port.name!r}: COLUMN}}; its columns are {list(present)}",
            )
    if not matched:
        raise InvalidError("no column of the dataset is an input of the model", f"its inputs are {names}")
    return matched


def _dense(cell: Any, port: Port) -> Array:
    """Arrow's nested lists come as arrays of arrays."""
    array = np.asarray(cell, object if isinstance(cell, str | bytes) else None)
    if array.dtype == object and not array.size:  # Arrow has no type for lists that are all empty.
        return array.astype(port.dtype)
    if array.dtype == object and isinstance(array.flat[0], np.ndarray | list):
        items = [_dense(item, port) for item in array.flat]
        return np.stack(items).reshape(array.shape + items[0].shape)
    return array


def _item_shape(port: Port, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape of a cell as one item of a batch, or None if it is the whole input."""
    if port.kind != "tensor" or (port.shape is not None and len(port.shape) == len(shape)):
        return None
    is_one_feature = not shape and port.shape is not None and port.shape[1:] == (1,)
    return (1,) if is_one_feature else shape


class Rows:
    """`cells` has a column for each input that is fed: an array whose first axis is the rows."""

    def __init__(self, ports: Sequence[Port], cells: Mapping[str, Array]) -> None:
        self._ports = [port for port in ports if port.name in cells]
        self._cells = cells
        self._is_dense = all(column.dtype != object for column in cells.values())

    def __len__(self) -> int:
        return len(next(iter(self._cells.values())))

    def batches(self, size: int) -> Iterator[list[int]]:
        """Groups of rows that can run together. Nothing is padded, so their shapes are equal."""
        for start in range(0, len(self), size * BATCHES_IN_A_WINDOW):
            window = range(start, min(start + size * BATCHES_IN_A_WINDOW, len(self)))
            groups: dict[object, list[int]] = {}
            if self._is_dense:
                groups[self._form(start)] = list(window)
            else:
                for row in window:
                    groups.setdefault(self._form(row), []).append(row)
            for form, rows in groups.items():
                step = 1 if form is None else size
                yield from (rows[first : first + step] for first in range(0, len(rows), step))

    def adds_axis(self, row: int) -> bool:
        """Whether the row becomes an item of a batch, for any input."""
        cells = ((port, self._cell(port, row)) for port in self._ports)
        return any(
            isinstance(cell, np.ndarray) and _item_shape(port, cell.shape) is not None for port, cell in cells
        )

    def feeds(self, rows: Sequence[int]) -> dict[str, Any]:
        """The inputs for a batch, or a part of one."""
        feeds = {}
        for port in self._ports:
            first = self._cell(port, rows[0])
            shape = _item_shape(port, first.shape) if isinstance(first, np.ndarray) else None
            if shape is None:
                feeds[port.name] = first
                continue
            column = self._cells[port.name]
            items = (
                column[rows] if column.dtype != object else np.stack([self._cell(port, row) for row in rows])
            )
            feeds[port.name] = items.reshape(len(rows), *shape)
        return feeds

    def _cell(self, port: Port, row: int) -> Any:
        cell = self._cells[port.name][row]
        if cell is None:
            return None
        try:
            if port.kind == "tensor":
                return _dense(cell, port)
            return [_dense(item, port) for item in cell] if port.kind == "sequence" else dict(cell)
        except (TypeError, ValueError) as error:
            raise InvalidError(
                f"the value for the input {port.name!r} is no {port.kind}: {error}",
                "within one row, nested lists must have equal lengths",
            ) from None

    def _form(self, row: int) -> object:
        """Equal for rows that can be stacked, and None for one that must run alone."""
        form = []
        for port in self._ports:
            try:
                cell = self._cell(port, row)
            except InvalidError:
                return None  # Its own run will tell.
            if not isinstance(cell, np.ndarray) or _item_shape(port, cell.shape) is None:
                return None
            if port.shape is not None and (not port.shape or isinstance(port.shape[0], int)):
                return None
            form.append((cell.shape, cell.dtype))
        return tuple(form)
