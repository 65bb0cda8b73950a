"""The extension, from python/bindings. An element type is ONNX's number for it."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias, TypedDict, final, type_check_only

from numpy.typing import NDArray

# The name, the element type, the shape, whether there is a default, the kind, whether it is an optional, and
# the type of a map's keys.
PortRow: TypeAlias = tuple[
    str,
    int,
    tuple[int | str | None, ...] | None,
    bool,
    Literal["tensor", "sequence", "map", "maps"],
    bool,
    int,
]

# The kind, the name, the operator, the source and the module.
OriginRow: TypeAlias = tuple[int, str, str, str, str]

# The origin, the element type and the peak.
HeadroomRow: TypeAlias = tuple[OriginRow, int, float]

# The exponents of the least and the greatest, the node that limits them, and whether the loss is a stand-in.
ScalesRow: TypeAlias = tuple[int, int, OriginRow, bool]

# An input, and its least and greatest element.
RangeRow: TypeAlias = tuple[str, float, float]

# The tolerance, the element type to simulate, `clamp` and `backward`.
CheckRow: TypeAlias = tuple[float, int, bool, bool]

version: str

@type_check_only
class FindingFields(TypedDict):
    """It has further fields, which only `report_of` reads."""

    kind: int
    is_error: bool
    origin: OriginRow
    in_gradient: bool
    value: float | None
    count: int
    total: int

@type_check_only
class Evidence(TypedDict):
    findings: list[FindingFields]
    headroom: list[HeadroomRow]
    loss_scales: ScalesRow | None
    diagnosed: bool

@type_check_only
class Notes(TypedDict):
    producer_name: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

@final
class StopFlag:
    raised: bool

@final
class Report:
    def text(self) -> str: ...
    def json(self) -> str: ...
    def sarif(self) -> str: ...
    def html(self) -> str: ...

@final
class Model:
    def inputs(self) -> list[PortRow]: ...
    def outputs(self) -> list[PortRow]: ...
    def threads(self) -> int: ...
    def format(self) -> str: ...
    def keeps_state(self) -> bool: ...
    def notes(self) -> Notes: ...
    def signatures(self) -> list[str]: ...
    def run(
        self, names: Iterable[str] | None, values: dict[str, Any], stop: StopFlag | None, grow_caches: bool
    ) -> list[Any]: ...
    def watch(
        self, names: Iterable[str] | None, values: dict[str, Any], stop: StopFlag | None, element: int
    ) -> tuple[list[Any], Report | None]: ...

@final
class Tape:
    def watch(self, array: Any, key: int, /) -> int: ...
    def run(
        self, model: Model, names: Iterable[str] | None, values: dict[str, Any], keys: dict[str, int]
    ) -> tuple[list[Any], dict[str, int]]: ...
    def gradients(
        self, targets: list[int], cotangents: list[Any], sources: list[int], /
    ) -> list[NDArray[Any]]: ...

def load_file(
    path: bytes, title: bytes, signature: str, mapped: bool, threads: int, devices: str, exact_types: bool, /
) -> Model: ...
def load_bytes(
    content: bytes, data_folder: bytes, signature: str, threads: int, devices: str, exact_types: bool, /
) -> Model: ...
def holds_graph(source: bytes, is_path: bool, /) -> bool: ...
def spelled_sizes(source: bytes, is_path: bool, /) -> dict[str, dict[int, str]]: ...
def external_locations(path: bytes, /) -> set[str]: ...
def examine(model: Model, values: dict[str, Any], options: CheckRow, /) -> tuple[Evidence, list[Any]]: ...
def fuzz(
    model: Model,
    samples: list[dict[str, Any]],
    options: CheckRow,
    cases: int,
    seed: int,
    dims: dict[str, int],
    ranges: list[str],
    on_case: Callable[[int, str, dict[str, Any], Evidence], None],
    /,
) -> list[RangeRow]: ...
def report_of(
    model: Model,
    findings: list[tuple[FindingFields, int, str]],
    headroom: list[HeadroomRow],
    loss_scales: ScalesRow | None,
    ranges: list[RangeRow],
    runs: int,
    fact: str,
    shown: tuple[str, dict[str, Any]] | None,
    suppressions: bytes,
    /,
) -> Report: ...
def check(
    model: Model,
    samples: Iterable[tuple[str, dict[str, Any]]],
    element: int,
    tolerance: float,
    clamp: bool,
    backward: bool,
    dims: dict[str, int],
    fuzz: int,
    seed: int,
    prove: bool,
    ranges: list[str],
    suppressions: bytes,
) -> Report: ...
def diff(
    first: Model, second: Model, values: dict[str, Any] | None, dims: dict[str, int], tolerance: float
) -> Report: ...
def diff_against(
    model: Model, dump: dict[str, Any], values: dict[str, Any] | None, tolerance: float
) -> Report: ...
def grad(model: Model, path: bytes, of: list[str], wrt: list[str], dims: dict[str, int]) -> int: ...
def optimize(
    model: Model,
    path: bytes,
    values: dict[str, Any] | None,
    dims: dict[str, int],
    disabled_passes: list[str],
    tolerance: float,
) -> int: ...
def convert(
    model: Model,
    path: bytes,
    to: str,
    samples: Iterable[tuple[str, dict[str, Any]]],
    data: bytes,
    dims: dict[str, int],
    tolerance: float | None,
    calibration: str | None,
    block_size: int | None,
    narrow_io: bool,
    report: bytes,
) -> tuple[int, str, str]: ...
def quantizes(model: Model, /) -> bool: ...
def from_dlpack(value: object, /) -> NDArray[Any]: ...
def to_dlpack(array: NDArray[Any], /) -> Any: ...
def main(arguments: list[bytes], /) -> int: ...
