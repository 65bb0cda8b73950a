"""A Ray cluster of two nodes on loopback, whose workers are watched by ray_witness.py."""

import contextlib
import json
import os
import secrets
import shutil
import tempfile
import time
from pathlib import Path

import pytest
from package_helpers import PACKAGE_PATH

from tensorsan.ray._start import on_loopback

PATIENCE = 120  # Seconds.


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def private_ray():
    """Gives a folder, and keeps Ray off the user's own clusters, token and files."""
    # Ray puts sockets in it, so pytest's own folders are too long.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        yield Path(folder), patch


def assert_all_end(processes):
    import psutil

    def running():
        alive = []
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive

    try:
        wait_for(lambda: not running())
    finally:
        for process in running():
            process.kill()


class TwoNodes:
    def __init__(self, folder):
        from ray.cluster_utils import Cluster

        self.folder = folder
        self.nodes = Cluster()
        self.processes = set()

    def start(self):
        # Sooner than by default, a node that is silent counts as dead.
        health = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
        with on_loopback():
            self.nodes.add_node(num_cpus=1, include_dashboard=False, _system_config=health)
        self.add_second()

    def add_second(self):
        with on_loopback():
            self.second = self.nodes.add_node(num_cpus=2)

    def note_processes(self):
        """While they still have their parents."""
        import psutil

        self.processes |= set(psutil.Process().children(recursive=True))

    def events(self, what):
        lines = [
            line for log in self.folder.glob("*.log") for line in log.read_text().splitlines(keepends=True)
        ]
        events = [json.loads(line) for line in lines if line.endswith("\n")]
        return [event for event in events if event["what"] == what]

    def forget_events(self):
        for path in [*self.folder.glob("*.log"), *self.folder.glob("halted-*"), *self.folder.glob("trap")]:
            path.unlink()

    def set_trap(self, **event):
        (self.folder / "trap").write_text(json.dumps(event))

    def halted_pid(self):
        return int(wait_for(lambda: list(self.folder.glob("halted-*")))[0].name.removeprefix("halted-"))


@contextlib.contextmanager
def two_nodes():
    with private_ray() as (folder, patch):
        import ray  # It also brings psutil.
        import psutil  # isort: skip

        shutil.copy(Path(__file__).with_name("ray_witness.py"), folder / "sitecustomize.py")
        patch.setenv("WITNESS_FOLDER", str(folder))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("PYTHONPATH", os.pathsep.join([str(folder), PACKAGE_PATH]))
        others = set(psutil.Process().children(recursive=True))
        cluster = TwoNodes(folder)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.note_processes()
            ray.shutdown()
            cluster.nodes.shutdown()
            assert_all_end(cluster.processes - others)
