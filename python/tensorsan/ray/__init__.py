"""Checks, runs and fuzzes a model on Ray. It needs the extra: pip install 'tensorsan[ray]'.

tensorsan.ray.init()
rows = ray.data.read_parquet("samples/")
print(tensorsan.ray.check_dataset("model.onnx", rows, id_column="id"))
"""

from ._commands import check_dataset, fuzz, infer
from ._report import MergedReport, Sample
from ._start import init

__all__ = ["MergedReport", "Sample", "check_dataset", "fuzz", "infer", "init"]

for _public in (MergedReport, Sample):
    _public.__module__ = __name__
