"""The sitecustomize of the test cluster. It logs what workers do, and can halt one in mid-task."""

import json
import os
import time
from pathlib import Path

from tensorsan import _core

FOLDER = Path(os.environ["WITNESS_FOLDER"])
SECONDS_TO_BE_KILLED = 120

examine, load_file = _core.examine, _core.load_file


def log(**event):
    import ray

    event |= {"pid": os.getpid(), "node": ray.get_runtime_context().get_node_id()}
    with (FOLDER / f"{os.getpid()}.log").open("a") as file:
        print(json.dumps(event), file=file)
    return event


def halt_if_asked(event):
    """The file `trap` holds the fields of an event. The first worker that has such an event takes it."""
    try:
        if not json.loads((FOLDER / "trap").read_text()).items() <= event.items():
            return
        (FOLDER / "trap").rename(FOLDER / f"halted-{os.getpid()}")
    except FileNotFoundError:
        return
    time.sleep(SECONDS_TO_BE_KILLED)
    raise TimeoutError("nothing killed this worker")


def logged_examine(model, values, options):
    evidence, outputs = examine(model, values, options)
    errors = sum(finding["is_error"] for finding in evidence["findings"])
    rows = len(next(iter(values.values())))
    halt_if_asked(log(what="run", rows=rows, errors=errors, findings=len(evidence["findings"])))
    return evidence, outputs


def logged_load_file(path, *arguments):
    model = load_file(path, *arguments)
    log(what="load", path=os.fsdecode(path), threads=model.threads())
    return model


_core.examine, _core.load_file = logged_examine, logged_load_file
