"""All that one run of the benchmark has measured."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tools.benchmark.engines import TENSORSAN
from tools.benchmark.lengths import Lengths
from tools.benchmark.matmul import Product
from tools.benchmark.measure import Result
from tools.benchmark.nodes import Nodes


@dataclass
class Figures:
    setting: str  # The machine and the versions.
    engines: list[str]
    models: list[Result] = field(default_factory=list)
    products: list[Product] = field(default_factory=list)
    lengths: list[Lengths] = field(default_factory=list)
    nodes: list[Nodes] = field(default_factory=list)
    failures: dict[str, list[str]] = field(default_factory=dict)  # By part: what gave no figure at all.

    @property
    def is_complete(self) -> bool:
        rows: list[Result | Nodes] = [*self.models, *self.nodes]
        return not self.failures and all(TENSORSAN.name not in row.failures for row in rows)

    def save(self, path: Path) -> None:
        partial = path.with_name(f".{path.name}.partial")
        partial.write_text(json.dumps({"version": 1} | asdict(self)) + "\n")
        partial.replace(path)
