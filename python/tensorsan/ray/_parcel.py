"""A model with all its files, for workers that share no file system with the driver."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import _core
from .._errors import InvalidError, UnsupportedError
from .._session import Session, open_model
from .._types import Array, ModelSource

_MODELS_KEPT = 4  # By a worker. Ray may fuse several stages of inference into one task.

_sessions: dict[str, Session] = {}  # The one last used comes last.


def _external_data(path: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for location in _core.external_locations(os.fsencode(path)):
        name = os.path.normpath(location.replace("\\", "/"))
        # The model has loaded, so a location that leaves its folder or is missing is one that nothing reads.
        if "\0" in name or name.split("/")[0] in ("", ".."):
            continue
        for folder in (path.parent, path.resolve().parent):
            if (folder / name).is_file():
                files.setdefault(name, folder / name)
    return files


def _files_of(path: Path, format: str) -> tuple[str, dict[str, Path]]:
    """The name of the model's own file, and all files by their names relative to its folder."""
    if path.is_dir():
        path /= "saved_model.pb"
    files = {}
    if format.startswith("ONNX"):
        files = _external_data(path)
    elif format == "TensorFlow SavedModel":
        files = {
            f"variables/{part.name}": part
            for part in path.parent.glob("variables/variables.*")
            if part.is_file()
        }
    return path.name, files | {path.name: path}


@dataclass(frozen=True)
class Parcel:
    title: str
    signature: str
    main: str
    files: dict[str, Array]  # As arrays, Ray keeps one copy of them for all the workers of a node.
    version: str = _core.version

    def open(self, threads: int) -> Session:
        if self.version != _core.version:
            raise UnsupportedError(
                f"the driver has tensorsan {self.version}, and a worker has {_core.version}",
                "install the same version on every node",
            )
        # The session maps the files, so they last without their names.
        with tempfile.TemporaryDirectory(prefix="tensorsan-") as folder:
            for name, content in self.files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content.data)
            model = open_model(
                Path(folder, self.main),
                threads=threads,
                mmap=True,
                title=self.title,
                signature=self.signature,
            )
        return Session(model, False, None)


def load(model: ModelSource, signature: str) -> Session:
    """On the driver, which refuses a bad model before any worker starts."""
    if isinstance(model, Session):
        raise InvalidError("a Session cannot go to another process", "give the model's path, or its bytes")
    return Session(open_model(model, signature=signature), False, None)


def pack(model: ModelSource, session: Session, signature: str) -> Parcel:
    """`session` is what `load` made of the model."""
    if isinstance(model, str | os.PathLike):
        main, paths = _files_of(Path(model), session._model.format())
        files = {name: np.fromfile(path, np.uint8) for name, path in paths.items()}
        return Parcel(os.fspath(model), signature, main, files)
    content = model if isinstance(model, bytes | bytearray | memoryview) else model.SerializeToString()
    return Parcel("<memory>", signature, "model", {"model": np.frombuffer(bytes(content), np.uint8)})


class Shipment:
    """A parcel in Ray's object store. Each worker opens it once."""

    def __init__(self, parcel: Parcel, threads: int) -> None:
        import ray

        self._reference = ray.put(parcel)
        self._threads = threads

    def session(self) -> Session:
        import ray

        key = self._reference.hex()  # The reference itself would keep the parcel in the store.
        kept = _sessions.pop(key, None)
        _sessions[key] = kept or ray.get(self._reference).open(self._threads)
        if len(_sessions) > _MODELS_KEPT:
            del _sessions[next(iter(_sessions))]
        return _sessions[key]
