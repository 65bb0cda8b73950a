"""Results as a Markdown table."""

from collections.abc import Sequence

from tools.benchmark.engines import TENSORSAN, Timing
from tools.benchmark.measure import Result


def _milliseconds(value: float) -> str:
    return f"{value:.{3 if value < 1 else 2 if value < 100 else 1}f}"


def _latency(timing: Timing | None) -> str:
    return f"{_milliseconds(timing.min_ms)} ({_milliseconds(timing.median_ms)})" if timing else "n/a"


def _ratio(ours: Timing | None, theirs: Timing | None) -> str:
    if ours is None or theirs is None:
        return "n/a"
    return f"{ours.min_ms / theirs.min_ms:.2f} ({ours.median_ms / theirs.median_ms:.2f})"


def render(results: Sequence[Result], engines: Sequence[str]) -> str:
    ours = TENSORSAN.name
    peers = [name for name in engines if name != ours] if ours in engines else []
    header = ["model", "threads", "runs", *engines, *(f"{ours} / {peer}" for peer in peers)]
    rows = [header, ["---", *["---:"] * (len(header) - 1)]]
    notes = []
    for result in results:
        job, timings = result.job, result.timings
        latencies = [_latency(timings.get(name)) for name in engines]
        ratios = [_ratio(timings.get(ours), timings.get(peer)) for peer in peers]
        rows.append([job.name, str(job.threads), str(result.runs), *latencies, *ratios])
        notes += [f"- {name} on {job.name}: {reason}" for name, reason in result.failures.items()]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if notes:
        lines += ["", "Not timed:", "", *dict.fromkeys(notes)]
    return "\n".join(lines)
