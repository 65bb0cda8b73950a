"""Finds the one empty text among 20,000, on which the example classifier gives NaN.

pip install '.[ray]' && python examples/ray_dataset/find_row.py
"""

from pathlib import Path
from typing import Any

import numpy as np
import ray

import tensorsan.ray

MODEL = Path(__file__).parent.parent / "text_classifier/model.onnx"
EMPTY = 12_345


def tokenize(batch: dict[str, Any]) -> dict[str, Any]:
    """Stands in for a tokenizer. Token 0 is padding."""
    numbers = batch["id"][:, np.newaxis]
    tokens = 1 + (numbers * 31 + np.arange(8) * 17) % 127
    lengths = np.where(numbers == EMPTY, 0, 1 + numbers % 8)
    return {"name": [f"review-{n}" for n in batch["id"]], "tokens": tokens * (np.arange(8) < lengths)}


def main() -> None:
    tensorsan.ray.init()
    texts = ray.data.range(20_000).map_batches(tokenize)
    report = tensorsan.ray.check_dataset(MODEL, texts, id_column="name")
    print(report)
    for finding in report.errors:
        print(f"{finding.runs} of {report.runs} rows, such as {report.sample_of(finding).inputs}")


if __name__ == "__main__":
    main()
