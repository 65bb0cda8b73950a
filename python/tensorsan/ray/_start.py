"""Starts Ray, or joins it."""

from __future__ import annotations

import importlib.util
import ipaddress
import os
import socket
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from .._errors import InvalidError, UnsupportedError

_SECONDS_TO_ANSWER = 10

# Despite its name, Ray reads it on Linux too. At 0, a node's address is loopback, and Ray does not look up
# the route to a public server to learn another.
_CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"

_joined: dict[str, str] = {}  # Ray's own spelling of each address that `init` was given.


def require_ray() -> None:
    for package in ("ray", "pyarrow", "pandas"):
        if importlib.util.find_spec(package) is None:
            raise UnsupportedError(
                f"tensorsan.ray needs Ray Data, and {package} is not installed",
                "pip install 'tensorsan[ray]'",
            )


@contextmanager
def _replaced(owner: Any, name: str, value: object) -> Iterator[None]:
    if not hasattr(owner, name):
        warnings.warn(
            f"this Ray has no {name}, so it may reach beyond this machine as it starts", stacklevel=1
        )
        yield
        return
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def on_loopback() -> Iterator[None]:
    """A node that starts within this listens on loopback, and contacts no other host."""
    from ray._private import node, ray_constants

    before = os.environ.get(_CLUSTER_SWITCH)
    os.environ[_CLUSTER_SWITCH] = "0"  # For the node's processes. This one has read it already.
    try:
        # With the dashboard and the usage reports both off, the API server still starts, and all it then does
        # is ask the clouds' metadata addresses where it runs. No option turns that off.
        with (
            _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
            _replaced(node.Node, "start_api_server", lambda *_, **__: None),
        ):
            yield
    finally:
        if before is None:
            del os.environ[_CLUSTER_SWITCH]
        else:
            os.environ[_CLUSTER_SWITCH] = before


def reach(address: str) -> bool:
    """Whether HOST:PORT is on loopback. Raises if nothing listens there: Ray would go on trying."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not (port.isdecimal() and int(port) < 65536):
        raise InvalidError(
            f"{address!r} is not the address of a Ray cluster",
            "give HOST:PORT of its head, or 'auto'; Ray Data does not work over ray://",
        )
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_ANSWER) as connection:
            return ipaddress.ip_address(connection.getpeername()[0]).is_loopback
    except OSError as error:
        raise InvalidError(
            f"no Ray cluster answers at {address!r}: {error}",
            "give the address that `ray start --head` printed",
        ) from None


def init(address: str | None = None) -> None:
    """Starts a local Ray or joins a cluster, unless this process has done either.

    Call it before making a dataset, for which Ray would otherwise start with its own defaults.

    address: HOST:PORT of a cluster's head, "auto" for a cluster that this machine is part of, or "local". The
        default is RAY_ADDRESS, or else "local".
    """
    require_ray()
    import ray

    if ray.is_initialized():
        current = ray.get_runtime_context().gcs_address
        if address not in (None, "auto") and _joined.get(address, address) != current:
            raise InvalidError(
                f"this process already uses the Ray at {current}, and not {address!r}",
                "call ray.shutdown() first, or give no address",
            )
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    is_local = address == "local" or (address != "auto" and reach(address))
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with on_loopback() if is_local else nullcontext():
        ray.init(address, include_dashboard=False)
    _joined[address] = ray.get_runtime_context().gcs_address
