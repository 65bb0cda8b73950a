"""The tools that other checks rely on must themselves be able to fail."""

import json
import zipfile
from dataclasses import dataclass, replace

import numpy as np
import pytest

from tools.outputs import mismatches
from tools.tidy import Tidy, read_units
from tools.zoo.model import Model


@pytest.mark.parametrize(
    ("actual", "agrees"),
    [
        (np.array([100, 1.05]), True),
        (np.array([100, 1.2]), False),
        (np.array([100, np.nan]), False),
        (np.array([[100.0, 1]]), False),
        (np.array([100, 1], np.float32), False),
        (None, False),
    ],
)
def test_outputs_are_compared_by_their_largest_magnitude(actual, agrees):
    assert (mismatches({"y": actual}, {"y": np.array([100.0, 1])}) == []) == agrees


def checkout(root, build_name, flags=""):
    """A project whose one source reaches inner.h through outer.h."""
    build = root / build_name
    build.mkdir(parents=True)
    (root / "src").mkdir()
    (root / ".clang-tidy").write_text(
        "Checks: '-*,modernize-use-nullptr'\nWarningsAsErrors: '*'\nHeaderFilterRegex: '.*'\n"
    )
    (root / "src/inner.h").write_text("inline int* Null() { return nullptr; }\n")
    (root / "src/outer.h").write_text('#include "inner.h"\n')
    source = root / "main.cc"
    source.write_text('#include "outer.h"\n')
    command = f"c++ -std=c++20 {flags} -I{root}/src -I{build} -o main.o -c {source}"
    entry = {"directory": str(build), "file": str(source), "command": command}
    (build / "compile_commands.json").write_text(json.dumps([entry]))
    return Tidy(root, build, root.parent / "cache"), read_units(build)[source]


def test_the_tidy_cache_is_shared_by_checkouts_but_not_by_flags(tmp_path):
    keys = [
        Tidy.key(*checkout(tmp_path / "a", "build")),
        Tidy.key(*checkout(tmp_path / "b", "build-other", "-Werror")),
        Tidy.key(*checkout(tmp_path / "c", "build", "-DOTHER")),
    ]
    assert keys[0] == keys[1] != keys[2]


def test_the_tidy_cache_hides_no_fault_in_an_indirect_header(tmp_path):
    tidy, unit = checkout(tmp_path / "a", "build")
    assert tidy.check(unit) == ""
    assert (tidy.cache / tidy.key(unit)).exists()
    (tidy.root / "src/inner.h").write_text("inline int* Null() { return 0; }\n")
    for _ in range(2):
        assert "modernize-use-nullptr" in tidy.check(unit)


@dataclass
class TextSource:
    text: str

    def write(self, path):
        path.write_text(self.text)
        if self.text == "half":
            raise OSError("interrupted")


def test_the_zoo_replaces_a_model_only_by_a_whole_one(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORSAN_CACHE", str(tmp_path))
    model = Model("toy", TextSource("first"), lambda rng, n: {"x": rng.random(n)}, {"small": (3,)})
    path = model.fetch()
    assert zipfile.is_zipfile(model.inputs("small"))
    with pytest.raises(OSError, match="interrupted"):
        replace(model, source=TextSource("half")).fetch()
    assert model.is_cached()
    assert path.read_text() == "first"
    assert replace(model, source=TextSource("second")).fetch().read_text() == "second"
