"""Gradients through runs of sessions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import _core
from ._errors import InvalidError
from ._session import Session
from ._types import Inputs, Output

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


class Tape:
    """Records runs, and gives the gradients of their outputs. It knows an array by its identity.

    tape = Tape(weight)
    loss = tape.run(session, {"x": x, "weight": weight})["loss"]
    (gradient,) = tape.gradients(loss, weight)
    """

    def __init__(self, *watched: Any) -> None:
        self._tape = _core.Tape()
        self._followed: dict[int, tuple[Any, int]] = {}  # Holding an array keeps its id from being reused.
        self.watch(*watched)

    def _key(self, array: Any) -> int:
        return self._followed.get(id(array), (None, 0))[1]

    def watch(self, *arrays: Any) -> None:
        """Follows these float arrays through the runs that come after."""
        for array in arrays:
            if not hasattr(array, "dtype"):
                raise TypeError(f"a tape watches arrays, not {type(array).__name__}")
            self._followed[id(array)] = array, self._tape.watch(array, self._key(array))

    def run(
        self, session: Session, inputs: Inputs = (), outputs: Iterable[str] | None = None
    ) -> dict[str, Output]:
        """Like `session.run`, without checks. The float outputs that the tape follows are read-only."""
        if not isinstance(session, Session):
            raise TypeError(f"a tape runs what `load` returns, not {type(session).__name__}")
        names = outputs if outputs is None or isinstance(outputs, str) else list(outputs)
        values = session._by_name(inputs)
        keys = {name: self._key(value) for name, value in values.items()}
        arrays, followed = self._tape.run(session._model, names, values, keys)
        results = dict(zip(names or session._output_names, arrays, strict=True))
        for name in followed.keys() & results.keys():
            results[name].flags.writeable = False  # The tape would not see a change.
            self._followed[id(results[name])] = results[name], followed[name]
        return results

    def gradients(self, targets: Any, sources: Any, cotangents: Any = None) -> list[NDArray[Any]]:
        """For each source, the gradient of the sum of the targets' elements, times those of their cotangents.

        Each argument is an array, or a list of them. A cotangent of None stands for ones.
        """
        keys = [self._key(target) for target in _listed(targets)]
        given = [None] * len(keys) if cotangents is None else _listed(cotangents)
        if len(given) != len(keys):
            raise InvalidError(
                f"the number of targets is {len(keys)}, and that of cotangents {len(given)}",
                "give an array, or None, for each target",
            )
        return self._tape.gradients(keys, given, [self._key(source) for source in _listed(sources)])
