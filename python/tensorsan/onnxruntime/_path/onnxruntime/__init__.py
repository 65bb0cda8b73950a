"""tensorsan's drop-in under onnxruntime's name. `tensorsan.onnxruntime.install` puts this on the path."""

import pkgutil
import sys

import tensorsan.onnxruntime as _drop_in
from tensorsan.onnxruntime import *  # noqa: F403
from tensorsan.onnxruntime._install import announce_version

__all__ = _drop_in.__all__
__version__ = _drop_in.__version__

# onnxruntime's tools, such as `quantization` and `transformers`, are plain Python, and load from where they
# are installed. Its library is in `capi`, which is ours.
__path__ = pkgutil.extend_path(__path__, __name__)  # noqa: F405
for _name, _module in list(sys.modules.items()):
    if _name.startswith(_drop_in.capi.__name__):
        sys.modules[_name.removeprefix("tensorsan.")] = _module

announce_version()
