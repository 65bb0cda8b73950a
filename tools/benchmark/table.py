"""The figures as Markdown."""

from collections.abc import Sequence

from tools.benchmark.engines import ORACLE, TENSORSAN, Timing
from tools.benchmark.figures import Figures
from tools.benchmark.measure import Result
from tools.benchmark.nodes import SIMPLIFIERS, Nodes
from tools.benchmark.targets import node_ratio, ratio, verdicts


def _table(caption: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    if not rows:
        return ""
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return f"{caption}\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _milliseconds(value: float) -> str:
    return f"{value:.{3 if value < 1 else 2 if value < 100 else 1}f}"


def _latency(timing: Timing | None) -> str:
    return f"{_milliseconds(timing.min_ms)} ({_milliseconds(timing.median_ms)})" if timing else "n/a"


def _ratio(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2f}"


def _latency_ratio(result: Result, peer: str) -> str:
    least, median = (ratio(result, figure, [peer]) for figure in ("min_ms", "median_ms"))
    return "n/a" if least is None else f"{_ratio(least)} ({_ratio(median)})"


def _latencies(figures: Figures) -> str:
    ours, engines = TENSORSAN.name, figures.engines
    peers = [name for name in engines if name != ours] if ours in engines else []
    rows = [
        [r.model, r.threads, r.runs]
        + [_latency(r.timing(name)) for name in engines]
        + [_latency_ratio(r, peer) for peer in peers]
        for r in figures.models
    ]
    return _table(
        "Latency in milliseconds: minimum (median). A ratio below 1 means that tensorsan is faster.",
        ["model", "threads", "runs", *engines, *(f"{ours} / {peer}" for peer in peers)],
        rows,
    )


def _start_up(figures: Figures) -> str:
    rows = []
    for result in figures.models:
        timings = [result.timing(name) for name in figures.engines]
        row = [result.model, str(result.threads)]
        row += [_milliseconds(timing.first_result_ms) if timing else "n/a" for timing in timings]
        row.append(_ratio(ratio(result, "first_result_ms", [ORACLE.name])))
        row += [f"{timing.peak_memory_bytes / 2**20:.1f}" if timing else "n/a" for timing in timings]
        row.append(_ratio(ratio(result, "peak_memory_bytes", [ORACLE.name])))
        rows.append(row)
    header = ["model", "threads"]
    for unit in ("ms", "MiB"):
        header += [*(f"{name}, {unit}" for name in figures.engines), f"ratio to {ORACLE.name}"]
    return _table(
        "Load to first result, and peak resident memory. tensorsan's memory is that of its whole process,\n"
        "with its code and the model's mapped pages. A peer's is what its process gains after its imports.",
        header,
        rows,
    )


def _products(figures: Figures) -> str:
    rows = [
        [p.operand, p.threads, f"{max(p.gflops):.1f}", f"{max(p.peak_gflops):.1f}", f"{p.share:.1%}"]
        for p in figures.products
    ]
    return _table("The matrix product.", ["B", "threads", "GFLOP/s", "FMA peak", "share"], rows)


def _lengths(figures: Figures) -> str:
    rows = [
        [row.model, row.threads, len(row.lengths), *map(_milliseconds, row.means), f"{row.ratio:.3f}"]
        for row in figures.lengths
    ]
    header = ["model", "threads", "lengths", "new", "repeated", "ratio"]
    return _table("A call on text whose length is new or repeated, in milliseconds.", header, rows)


def _nodes(figures: Figures) -> str:
    tools = [TENSORSAN.name, *SIMPLIFIERS]
    rows = [
        [row.model, row.original, *(row.left.get(tool, "n/a") for tool in tools), _ratio(node_ratio(row))]
        for row in figures.nodes
    ]
    header = ["model", "original", *tools, "ratio to the better"]
    return _table("Nodes, with those of subgraphs and without Constant.", header, rows)


def _failures(figures: Figures) -> str:
    rows: list[Result | Nodes] = [*figures.models, *figures.nodes]
    lines = [f"- {name} on {row.model}: {reason}" for row in rows for name, reason in row.failures.items()]
    lines += [f"- {part}, {reason}" for part, reasons in figures.failures.items() for reason in reasons]
    return "\n".join(["Not measured:", "", *dict.fromkeys(lines)]) if lines else ""


def _targets(figures: Figures) -> str:
    rows = [[v.measure, v.threads or "", v.target, v.found, v.word] for v in verdicts(figures)]
    return _table("The targets.", ["measure", "threads", "target", "found", "verdict"], rows)


def render(figures: Figures) -> str:
    sections = (_latencies, _start_up, _products, _lengths, _nodes, _failures, _targets)
    return "\n\n".join(filter(None, [figures.setting, *(section(figures) for section in sections)]))
