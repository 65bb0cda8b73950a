"""What `check` and `diff` return."""

from __future__ import annotations

import html
import json
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from . import _core
from ._errors import FindingError

_FRAME = (
    '<iframe sandbox title="tensorsan report" srcdoc="{}" '
    'style="width:100%;height:640px;border:0;resize:vertical"></iframe>'
)


@dataclass(frozen=True)
class Finding:
    """One cause of trouble, with the fields of the findings JSON."""

    kind: str
    severity: Literal["error", "note"]
    node: str
    op: str | None
    source: str | None
    module: str | None
    message: str
    index: tuple[int, ...] | None = field(repr=False)
    value: float | None = field(repr=False)
    count: int = field(repr=False)
    total: int = field(repr=False)
    outputs: tuple[str, ...] = field(repr=False)
    cause: str | None = field(repr=False)
    effect: str | None = field(repr=False)
    help: str | None = field(repr=False)
    runs: int = field(repr=False)
    sample: str | None = field(repr=False)
    other: dict[str, str | None] | None = field(repr=False, hash=False)  # The second node of a race.
    in_gradient: bool = field(repr=False)


def _finding(entry: dict[str, Any]) -> Finding:
    values: dict[str, Any] = {known.name: entry.get(known.name) for known in fields(Finding)}
    if isinstance(values["value"], str):
        values["value"] = float(values["value"])
    values |= {name: tuple(items) for name, items in values.items() if isinstance(items, list)}
    return Finding(**values)


@dataclass(frozen=True)
class Layer:
    """What quantising one node adds, as root mean squares over that of its result."""

    node: str
    op: str
    error: float
    arithmetic_error: float
    result_error: float


def _layer(entry: dict[str, Any]) -> Layer:
    errors = (float(entry[name]) for name in ("error", "arithmetic_error", "result_error"))
    return Layer(entry["node"], entry["op"], *errors)


class Report:
    """The findings of a check or a diff: errors first, then notes. Print it, or show it in a notebook.

    A diff with a quantised model also has `layers`, the one that adds most error first. A backward check in
    fp16 has `loss_scales`: the least and the greatest that suit, or None.
    """

    def __init__(self, views: _core.Report) -> None:
        self._views: _core.Report | None = views
        self._text = views.text().strip("\n")
        self._json = views.json()
        whole = json.loads(self._json)
        self.findings = tuple(_finding(entry) for entry in whole["findings"] if not entry["suppressed"])
        self.layers = tuple(map(_layer, whole.get("layers", ())))
        scales = whole.get("loss_scales", {})
        self.loss_scales: tuple[float, float] | None = (
            (scales["least"], scales["most"]) if scales.get("most") else None
        )

    @property
    def errors(self) -> tuple[Finding, ...]:
        """The findings that harm an output."""
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def notes(self) -> tuple[Finding, ...]:
        """The findings that harm no output."""
        return tuple(finding for finding in self.findings if finding.severity == "note")

    @property
    def ok(self) -> bool:
        """Whether there is no error."""
        return not self.errors

    def to_json(self) -> str:
        """What `--json` writes, with the headroom, the proof or the pairs of a diff."""
        return self._json

    def to_sarif(self) -> str:
        """What `--sarif` writes."""
        if self._views is None:
            raise ValueError("a report that was pickled has lost its model: call to_sarif before")
        return self._views.sarif()

    def to_html(self) -> str:
        """A page that needs no other file. For its plots, the model runs once more."""
        if self._views is None:
            return (
                f"<!DOCTYPE html><html><head></head><body><pre>{html.escape(self._text)}</pre></body></html>"
            )
        return self._views.html()

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart. Without the base, a link within the page
        # would load the notebook into the frame.
        return _FRAME.format(
            html.escape(self.to_html().replace("<head>", '<head><base href="about:srcdoc">', 1))
        )

    def __bool__(self) -> bool:
        raise TypeError("a report is neither true nor false: ask for its `ok` or its `errors`")

    def __repr__(self) -> str:
        return self._text

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_views": None}


def fault_of(views: _core.Report) -> FindingError:
    """The extension raises this for a fault that stops a run."""
    return FindingError(Report(views))
