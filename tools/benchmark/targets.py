"""Holds the figures against the project's targets."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tools.benchmark.engines import ORACLE, TENSORSAN
from tools.benchmark.figures import Figures
from tools.benchmark.matmul import SIZE
from tools.benchmark.measure import Result
from tools.benchmark.nodes import SIMPLIFIERS, Nodes
from tools.peers import PEERS

# A figure for each model, or None where there is none.
ByModel = dict[str, float | None]


@dataclass(frozen=True)
class Verdict:
    measure: str
    threads: int | None
    target: str
    found: str
    holds: bool  # For the figures that there are.
    complete: bool

    @property
    def word(self) -> str:
        return "missed" if not self.holds else "met" if self.complete else "incomplete"


def ratio(result: Result, figure: str, peers: Sequence[str]) -> float | None:
    """Ours over that of the best peer that ran. `figure` is a field of Timing."""
    ours = result.timing(TENSORSAN.name)
    theirs: list[float] = [getattr(timing, figure) for peer in peers if (timing := result.timing(peer))]
    return getattr(ours, figure) / min(theirs) if ours and theirs else None


def _mean(ratios: dict[str, float]) -> tuple[float, str]:
    return statistics.geometric_mean(ratios.values()), f"{len(ratios)} models"


def _worst(ratios: dict[str, float]) -> tuple[float, str]:
    return max((value, model) for model, value in ratios.items())


def _at_most(
    measure: str,
    threads: int | None,
    bound: float,
    ratios: ByModel,
    summarise: Callable[[dict[str, float]], tuple[float, str]],
) -> Verdict:
    known = {model: value for model, value in ratios.items() if value is not None}
    if not known:
        return Verdict(measure, threads, f"at most {bound:.2f}", "n/a", True, False)
    value, remark = summarise(known)
    found = f"{value:.3f} ({remark})"
    return Verdict(measure, threads, f"at most {bound:.2f}", found, value <= bound, known == ratios)


def _of_models(figures: Figures) -> Iterator[Verdict]:
    for measure, figure, peers, bound, summarise in (
        ("latency / ONNX Runtime, geometric mean", "min_ms", [ORACLE.name], 0.80, _mean),
        ("latency / the faster peer, geometric mean", "min_ms", list(PEERS), 0.95, _mean),
        ("latency / ONNX Runtime, the worst model", "min_ms", [ORACLE.name], 1.05, _worst),
        ("load to first result / ONNX Runtime, geometric mean", "first_result_ms", [ORACLE.name], 0.5, _mean),
        ("peak memory / ONNX Runtime, geometric mean", "peak_memory_bytes", [ORACLE.name], 0.7, _mean),
    ):
        if not {TENSORSAN.name, *peers} <= set(figures.engines):
            continue
        for threads in sorted({result.threads for result in figures.models}):
            ratios = {r.model: ratio(r, figure, peers) for r in figures.models if r.threads == threads}
            yield _at_most(measure, threads, bound, ratios, summarise)


def _of_products(figures: Figures) -> Iterator[Verdict]:
    for product in figures.products:
        measure = f"a {SIZE}³ matmul with a {product.operand} B, share of the FMA peak"
        yield Verdict(
            measure, product.threads, "at least 90%", f"{product.share:.1%}", product.share >= 0.9, True
        )


def _of_lengths(figures: Figures) -> Iterator[Verdict]:
    for threads in sorted({row.threads for row in figures.lengths}):
        ratios: ByModel = {row.model: row.ratio for row in figures.lengths if row.threads == threads}
        yield _at_most("a new length / a repeated one, the worst model", threads, 1.05, ratios, _worst)


def node_ratio(row: Nodes) -> float | None:
    """Where neither peer works, the original is the one to beat."""
    best = min((row.left[tool] for tool in SIMPLIFIERS if tool in row.left), default=row.original)
    return row.left[TENSORSAN.name] / best if TENSORSAN.name in row.left else None


def _of_nodes(figures: Figures) -> Iterator[Verdict]:
    if figures.nodes:
        ratios = {row.model: node_ratio(row) for row in figures.nodes}
        yield _at_most("nodes left by `opt` / the better peer, the worst model", None, 1, ratios, _worst)


def verdicts(figures: Figures) -> list[Verdict]:
    parts = {"models": _of_models, "matmul": _of_products, "lengths": _of_lengths, "nodes": _of_nodes}
    return [
        replace(verdict, complete=False) if part in figures.failures else verdict
        for part, judge in parts.items()
        for verdict in judge(figures)
    ]
