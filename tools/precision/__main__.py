"""Converts real models with tensorsan and its peers, and prints Markdown tables of size, error and speed."""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.benchmark.__main__ import CORES, cpu_name, positive
from tools.benchmark.engines import ORACLE, TENSORSAN, EngineError, Job, package_version
from tools.precision.accuracy import compare, first_outputs, rms_error
from tools.precision.converters import OURS, convert, peer_for
from tools.precision.data import folder_of, read_samples, sample_folders
from tools.zoo.catalog import MODELS
from tools.zoo.model import BENCH_SIZE

FLOAT32 = "float32"
TARGETS = {
    "minilm": ("fp16", "int8", "int8-dynamic"),
    "resnet50": ("fp16", "int8"),
    "smollm2": ("int4-weights",),
}
DECODER = "smollm2"
_TURN_MS = 400


@dataclass(frozen=True)
class Variant:
    model: str
    to: str
    converter: str
    path: Path

    def cells(self) -> list[str]:
        return [f"`{self.model}`", self.to, self.converter]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/precision.sh", description=__doc__)
    add = parser.add_argument
    targets = [FLOAT32, *sorted({to for listed in TARGETS.values() for to in listed})]
    add("--models", nargs="+", choices=TARGETS, default=list(TARGETS), help="default: all")
    add("--targets", nargs="+", choices=targets, default=targets, help="default: all")
    add("--parts", nargs="+", choices=("error", "speed"), default=("error", "speed"), help="default: both")
    add("--ours", action="store_true", help="leave out the peers' files")
    add("--fresh", action="store_true", help="convert again with tensorsan, though the files are cached")
    add("--threads", nargs="+", type=positive, default=sorted({1, min(CORES, 2)}), help="default: 1 and 2")
    add("--rounds", type=positive, default=3, help="turns that each engine gets (default: 3)")
    return parser.parse_args()


def announce(step: str, variant: Variant) -> None:
    print(f"{time.strftime('%X')}  {step}: {variant.model} {variant.to} {variant.converter}", file=sys.stderr)


def variants_of(model: str, options: argparse.Namespace) -> Iterator[Variant]:
    source = MODELS[model].fetch()
    if FLOAT32 in options.targets:
        yield Variant(model, FLOAT32, "", source)
    for to in (to for to in TARGETS[model] if to in options.targets):
        for converter in [OURS] if options.ours else [OURS, peer_for(to)]:
            variant = Variant(model, to, converter, folder_of(model) / f"{to}-{converter}.onnx")
            if not variant.path.is_file() or (options.fresh and converter == OURS):
                announce("converting", variant)
                convert(converter, to, source, sample_folders(model)[0], variant.path)
            yield variant


def error_rows(model: str, variants: Sequence[Variant]) -> Iterator[list[str]]:
    samples = read_samples(sample_folders(model)[1])
    expected = first_outputs(MODELS[model].fetch(), samples)
    for variant in variants:
        announce("error", variant)
        size = sum(file.stat().st_size for file in variant.path.parent.glob(f"{variant.path.name}*"))
        row = [*variant.cells(), f"{size / 2**20:.1f}"]
        if variant.to == FLOAT32:
            yield [*row, "", "", "", ""]
            continue
        try:
            actual = first_outputs(variant.path, samples)
        except Exception:  # ONNX Runtime's exceptions have no base of their own.
            if variant.converter == OURS:
                raise
            yield [*row, "does not load", "", "", ""]
            continue
        found = compare(actual, expected, embeds=model == "minilm")
        same_top = "" if found.same_top is None else f"{found.same_top:.1%}"
        yield [
            *row,
            f"{found.rms_error:.2g}",
            f"{found.mean_cosine:.5f}",
            f"{found.least_cosine:.5f}",
            same_top,
        ]


def speed_row(variant: Variant, threads: int, rounds: int) -> list[str]:
    announce(f"speed, threads: {threads}", variant)
    job = Job(variant.model, variant.path, MODELS[variant.model].inputs(BENCH_SIZE), threads)
    try:
        pilot, expected = ORACLE.time_with_outputs(job, 1)
        name = next(iter(expected))
        gap = rms_error(TENSORSAN.outputs(job)[name], expected[name])
    except EngineError:
        if variant.converter == OURS:
            raise
        return [*variant.cells(), str(threads), "does not run", "", "", ""]
    runs = max(round(_TURN_MS / pilot.min_ms), 4)
    times: dict[str, list[float]] = {TENSORSAN.name: [], ORACLE.name: []}
    for turn in range(rounds):
        for engine in (TENSORSAN, ORACLE) if turn % 2 == 0 else (ORACLE, TENSORSAN):
            times[engine.name].append(engine.time(job, runs).min_ms)
    ours, theirs = min(times[TENSORSAN.name]), min(times[ORACLE.name])
    spelled = [
        f"{ms:.2f}" + (f" ({1000 / ms:.0f} tokens/s)" if variant.model == DECODER else "")
        for ms in (ours, theirs)
    ]
    return [*variant.cells(), str(threads), *spelled, f"{ours / theirs:.2f}", f"{gap:.2g}"]


def print_table(figures: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(f"\n| model | target | converter | {' | '.join(figures)} |\n|{'---|' * 3}{'--:|' * len(figures)}")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows), flush=True)


def main() -> None:
    options = parse_options()
    variants = {model: list(variants_of(model, options)) for model in options.models}
    peers = ", ".join(f"{name} {package_version(name)}" for name in ("onnxruntime", "onnxconverter-common"))
    print(f"{cpu_name()}, {CORES} cores; tensorsan {TENSORSAN.version()}, {peers}; rounds: {options.rounds}.")
    if "error" in options.parts:
        rows = [row for model, made in variants.items() if made for row in error_rows(model, made)]
        print_table(["MiB", "rms error", "mean cosine", "least cosine", "same top class"], rows)
    if "speed" in options.parts:
        every = [variant for made in variants.values() for variant in made]
        rows = [
            speed_row(variant, threads, options.rounds) for variant in every for threads in options.threads
        ]
        print_table(["threads", "tensorsan, ms", "ONNX Runtime, ms", "ratio", "rms gap"], rows)


if __name__ == "__main__":
    try:
        main()
    except (EngineError, OSError) as error:
        sys.exit(f"error: {error}")
