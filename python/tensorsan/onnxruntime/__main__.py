"""Runs a program as Python would, with the drop-in in onnxruntime's place."""

import importlib.util
import runpy
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Any, NoReturn

from ._install import install

_USAGE = """\
usage: python -m tensorsan.onnxruntime (SCRIPT | -m MODULE | -c CODE) [ARGUMENT...]

Runs a Python program unchanged, with tensorsan in the place of onnxruntime. SCRIPT may be a command on PATH.
  TENSORSAN_CHECK=1|fp16|bf16      sanitize every run
  TENSORSAN_ON_FINDING=raise|log   what an error does (default: raise)"""


def _refuse(cause: str) -> NoReturn:
    print(f"error: {cause}\n{_USAGE}", file=sys.stderr)
    sys.exit(2)


def _install(first_folder: str) -> None:
    """Programs take sys.path[0] for their own folder, so the drop-in comes second."""
    if sys.flags.safe_path:
        install()
        return
    del sys.path[0]
    install()
    sys.path.insert(0, first_folder)


def _new_main() -> dict[str, Any]:
    """Unlike runpy's, it stays `__main__` for the threads and exit handlers that outlive the last line."""
    main_module = sys.modules["__main__"] = type(sys)("__main__")
    return vars(main_module)


def _run_script(name: str, arguments: list[str]) -> None:
    script = name if Path(name).exists() else shutil.which(name)
    if script is None:
        _refuse(f"{name!r} does not exist")
    _install(str(Path(script).resolve().parent))
    sys.argv = [script, *arguments]
    path = Path(script).absolute()
    if path.is_dir() or path.suffix == ".pyc" or (path.is_file() and zipfile.is_zipfile(path)):
        runpy.run_path(script, run_name="__main__")
        return
    names = _new_main()
    names.update(__file__=str(path), __cached__=None)
    exec(compile(path.read_bytes(), path, "exec"), names)


def _run_module(name: str, arguments: list[str]) -> None:
    _install(str(Path.cwd()))
    if not name or name.startswith(".") or importlib.util.find_spec(name.partition(".")[0]) is None:
        _refuse(f"there is no module {name!r}")
    sys.argv = ["-m", *arguments]
    _new_main()
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]  # What `python -m` calls.


def _run_code(code: str, arguments: list[str]) -> None:
    _install("")
    sys.argv = ["-c", *arguments]
    exec(compile(code, "<string>", "exec"), _new_main())


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help", *_]:
            print(_USAGE)
        case ["-m", name, *arguments]:
            _run_module(name, arguments)
        case ["-c", code, *arguments]:
            _run_code(code, arguments)
        case [name, *arguments] if not name.startswith("-"):
            _run_script(name, arguments)
        case _:
            _refuse("give a script, a module or code to run")


if __name__ == "__main__":
    main()
