"""The private copy of a large model: off the heap where it can be, and safe from overwriting everywhere."""

import subprocess

import pytest
from package_helpers import layer, output_of, saved, script

pytestmark = pytest.mark.package

PROGRAM = """
    import gc, os, resource, sys
    from pathlib import Path
    import numpy as np
    import tensorsan as ts

    def copies():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return sum(os.environ["TMPDIR"] in line and line.endswith("(deleted)") for line in lines)

    path, way = Path(sys.argv[1]), sys.argv[2]
    x = np.ones((1, 1536), np.float32)
    expected = ts.load(path, mmap=True).run(x)["y"]
    if way == "limited":
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    session = ts.load(path.read_bytes() if way == "bytes" else path)
    path.write_bytes(b"")
    np.testing.assert_array_equal(session.run(x)["y"], expected)
    print(copies())
    del session
    gc.collect()
    print(copies())
"""


@pytest.mark.parametrize(("way", "copies"), [("path", 1), ("bytes", 1), ("limited", 0), ("no folder", 0)])
def test_a_large_model_is_copied_to_the_disk_or_else_to_the_heap(tmp_path, way, copies):
    folder = tmp_path / "temporary"
    folder.mkdir()
    if subprocess.check_output(["stat", "-f", "-c", "%T", folder], text=True).strip() == "tmpfs":
        copies = 0
    chosen = folder / "absent" if way == "no folder" else folder
    printed = output_of(script(tmp_path, PROGRAM), saved(tmp_path, layer(1536)), way, TMPDIR=str(chosen))
    assert printed.split() == [str(copies), "0"]
    assert not list(folder.iterdir())
