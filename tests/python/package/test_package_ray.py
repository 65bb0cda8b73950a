"""What tensorsan.ray does without Ray. The oracle is `check`, on one row at a time in one process."""

import pickle
import shutil
import socket
import sys

import numpy as np
import pytest
from onnx_builders import assert_same, function, model, node, port, values, weight
from package_helpers import saved, square
from ray_models import embedding, gated_log, summary, with_external_data
from tensorflow_builders import counter, written

import tensorsan as ts
import tensorsan.ray
from tensorsan._types import simulated_element
from tensorsan.ray import _narrow, _parcel, _start
from tensorsan.ray._predict import predict
from tensorsan.ray._report import report_of
from tensorsan.ray._rows import Rows, match_columns
from tensorsan.ray._shards import Search
from tensorsan.ray._tally import Tally

pytestmark = pytest.mark.package


def ragged(cells):
    column = np.empty(len(cells), object)
    for row, cell in enumerate(cells):
        column[row] = cell
    return column


def tally_of(session, cells, *, cuts=(), ids=None, batch_size=8, precision=None, backward=False):
    """As the driver gets it from blocks that end at `cuts`."""
    options = 0.01, simulated_element(precision), True, backward
    total = Tally()
    for block in map(slice, [0, *cuts], [*cuts, None]):
        rows = Rows(session.inputs, {name: column[block] for name, column in cells.items()})
        part = _narrow.check_rows(session, rows, ids and ids[block], options, batch_size)
        total.extend(pickle.loads(pickle.dumps(part)))
    return total


def checked(proto, cells, *, suppressions="", **options):
    session = ts.load(proto, threads=1)
    return report_of(session, tally_of(session, cells, **options), id_column="id", suppressions=suppressions)


@pytest.mark.parametrize("precision", [None, "fp16", "bf16"])
@pytest.mark.parametrize("seed", range(4))
def test_blocks_of_ragged_rows_merge_as_one_process_does(seed, precision):
    random = np.random.default_rng(seed)
    odds = np.array([1, 9, 9, 9, 9, 9, 9, 1, 1]) / 57
    rows = [random.choice(9, random.integers(1, 4), p=odds) for _ in range(60)]
    cuts = sorted(random.choice(range(1, 60), 3, replace=False))
    report = checked(
        embedding(), {"tokens": ragged(rows)}, cuts=cuts, batch_size=seed + 2, precision=precision
    )
    oracle = ts.check(embedding(), samples=[row[None] for row in rows], precision=precision)
    assert oracle.errors
    assert summary(report) == summary(oracle)
    for finding in report.findings:
        sample = report.sample_of(finding)
        assert_same(sample.inputs["tokens"], rows[sample.rows[0]][None])
        again = ts.check(embedding(), sample.inputs, precision=precision).findings
        assert (finding.node, finding.message, finding.index) in [(f.node, f.message, f.index) for f in again]


def test_one_bad_row_is_named_and_reads_as_in_one_process():
    x = np.ones((50, 3), np.float32)
    x[37, 1] = -2
    report = checked(gated_log(), {"x": x}, cuts=[20], ids=[f"doc-{i}" for i in range(50)])
    oracle = ts.check(gated_log(), samples=x[:, None])
    name = "row 37 (id='doc-37')"
    for view in (str, ts.Report.to_json, ts.Report.to_sarif):
        assert view(report) == view(oracle).replace("sample 37", name)
    assert "doc-37" in report.to_html() and "<svg" in report.to_html()
    copy = pickle.loads(pickle.dumps(report))
    sample = copy.sample_of(copy.errors[0])
    assert (copy.runs, sample.rows, sample.ids, str(copy)) == (50, (37,), ("doc-37",), str(report))


def test_clean_batches_are_run_once(monkeypatch):
    sizes = []
    examine = ts._core.examine
    monkeypatch.setattr(ts._core, "examine", lambda m, v, o: sizes.append(len(v["x"])) or examine(m, v, o))
    x = np.ones((32, 3), np.float32)
    x[9] = -1
    checked(gated_log(), {"x": x})
    assert sizes == [8, 8, *[1] * 8, 8, 8]


@pytest.mark.parametrize("cuts", [(), (3, 6), range(1, 10)])
def test_the_worst_row_has_most_faulty_elements_then_the_largest_then_comes_first(cuts):
    x = np.ones((10, 2), np.float32)
    x[1], x[4], x[5], x[8] = [900, 1], [300, 300], [400, 400], [400, 400]
    proto = model([node("Mul", ["x", "x"], ["y"], name="square")], [port("x", ["n", 2])])
    (error,) = checked(proto, {"x": x}, cuts=cuts, precision="fp16").errors
    assert (error.sample, error.runs, error.value) == ("row 5", 4, 160_000)


@pytest.mark.parametrize("cuts", [(), (2,), (4,)])
def test_an_error_replaces_the_notes_of_its_node_and_is_counted_alone(cuts):
    nodes = [node("Exp", ["x"], ["grown"], name="exp"), node("Where", ["pick", "grown", "x"], ["y"])]
    proto = model(nodes, [port("x", ["n"]), port("pick", ["n"], bool)])
    cells = {"x": np.full(6, 100, np.float32), "pick": np.arange(6) == 3}
    (finding,) = checked(proto, cells, cuts=cuts).findings
    assert (finding.severity, finding.runs, finding.sample) == ("error", 1, "row 3")


def test_nodes_of_one_name_stay_apart():
    nodes = [node("Log", ["x"], ["a"], name="twin"), node("Sqrt", ["x"], ["b"], name="twin")]
    proto, x = model(nodes, [port("x", ["n"])], ["a", "b"]), np.float32([1, -1, -1, 2])
    report = checked(proto, {"x": x}, cuts=[2])
    assert [(f.op, f.runs) for f in report.errors] == [("Log", 2), ("Sqrt", 2)]


def test_a_fault_that_needs_several_rows_is_kept_and_narrowed():
    nodes = [node("ReduceSum", ["x"], ["sum"], name="sum"), node("Div", ["x", "sum"], ["y"], name="share")]
    x = np.ones(16, np.float32)
    x[10:12] = 40_000
    report = checked(
        model(nodes, [port("x", ["n"])]), {"x": x}, precision="fp16", ids=list("abcdefghijklmnop")
    )
    (error,) = report.errors
    assert (error.node, error.sample, error.runs) == ("sum", "rows 10, 11 together (id='k', 'l')", 1)
    assert report.runs == 16
    assert_same(report.sample_of(error).inputs["x"], x[10:12])


def test_a_large_row_does_not_hide_the_underflow_of_a_small_one():
    x = np.ones(8, np.float32)
    x[5] = 1e-4
    assert ts.check(square(), x, precision="fp16").ok
    report = checked(square(), {"x": x}, precision="fp16")
    assert [(f.kind, f.sample) for f in report.errors] == [("underflow", "row 5")]
    assert summary(report) == summary(ts.check(square(), samples=x[:, None], precision="fp16"))


@pytest.mark.parametrize("layers", [2, 8])
def test_nor_does_it_in_an_output_whose_first_axis_is_not_the_batch(layers):
    nodes = [node("Mul", ["x", "x"], ["squares"], name="square"), node("Mul", ["squares", "ones"], ["y"])]
    proto = model(nodes, [port("x", ["n"])], weights=[weight("ones", np.ones((layers, 1), np.float32))])
    x = np.ones(8, np.float32)
    x[5] = 1e-4
    report = checked(proto, {"x": x}, precision="fp16")
    assert [(f.kind, f.sample) for f in report.errors] == [("underflow", "row 5")]
    assert summary(report) == summary(ts.check(proto, samples=x[:, None], precision="fp16"))


def quantised(form):
    """The node `encode` makes codes of the input, or of its product with a weight."""
    weights = [weight("scale", np.float32(0.1)), weight("zero", np.int8(0))]
    dtype, coding = np.float32, ["scale", "zero"]
    if form == "static":
        nodes = [node("QuantizeLinear", ["x", *coding], ["codes"], name="encode")]
    elif form == "dynamic":
        weights, coding = [], ["own_scale", "own_zero"]
        nodes = [node("DynamicQuantizeLinear", ["x"], ["codes", *coding], name="encode")]
    else:
        dtype = np.int8
        weights.append(weight("w", np.eye(8, dtype=np.int8)))
        nodes = [node("QLinearMatMul", ["x", *coding, "w", *coding, *coding], ["codes"], name="encode")]
    nodes.append(node("DequantizeLinear", ["codes", *coding], ["y"]))
    return model(nodes, [port("x", ["n", 8], dtype)], weights=weights)


@pytest.mark.parametrize(
    ("form", "usual", "collapsing"),
    [("static", 1, [0.01] * 8), ("dynamic", 1, [1] * 5 + [0.001] * 3), ("product", 10, [1] * 8)],
)
def test_other_rows_do_not_change_what_a_quantiser_does_to_one(form, usual, collapsing):
    x = np.tile(np.arange(1.0, 9) * usual, (8, 1))
    x[5] = collapsing
    report = checked(quantised(form), {"x": x})
    assert summary(report) == summary(ts.check(quantised(form), samples=x[:, None]))
    assert [(f.kind, f.sample) for f in report.findings] == [("saturation", "row 5")]


def test_gradients_and_loss_scales_merge():
    proto = model([node("Sqrt", ["x"], ["y"], name="root")], [port("x", ["n"])])
    x = np.float32([4, 0, 1e-3, 0, 900])
    report = checked(proto, {"x": x}, cuts=[2], batch_size=1, precision="fp16", backward=True)
    assert report.errors[0].in_gradient and report.loss_scales
    assert summary(report) == summary(ts.check(proto, samples=x[:, None], precision="fp16", backward=True))


def test_suppressed_findings_are_only_counted(tmp_path):
    (tmp_path / "known.supp").write_text("version 1\nnan node=log\n")
    x = np.float32([[1], [-1], [100], [-1]])
    report = checked(gated_log(), {"x": x}, suppressions=tmp_path / "known.supp")
    assert report.ok and "1 suppressed" in str(report)
    assert summary(report) == summary(
        ts.check(gated_log(), samples=x[:, None], suppressions=tmp_path / "known.supp")
    )


def test_a_tally_does_not_grow_when_every_row_is_bad():
    session = ts.load(gated_log(), threads=1)
    tallies = [tally_of(session, {"x": np.full((n, 64), -1, np.float32)}) for n in (8, 200)]
    assert report_of(session, tallies[1]).errors[0].runs == 200
    assert len(pickle.dumps(tallies[1])) == len(pickle.dumps(tallies[0]))


def test_a_clean_block_sends_the_driver_one_row():
    session = ts.load(gated_log(), threads=1)
    x = np.ones((64, 1000), np.float32)
    assert len(pickle.dumps(tally_of(session, {"x": x}, batch_size=64))) < 2 * x[0].nbytes


def test_an_empty_list_of_no_type_is_an_empty_tensor():
    """Arrow knows no type for a block whose lists are all empty."""
    nodes = [node("ReduceSum", ["x", "last"], ["sum"]), node("Div", ["sum", "sum"], ["y"], name="share")]
    proto = model(nodes, [port("x", ["n", "length"])], weights=[weight("last", [1])])
    report = checked(proto, {"x": ragged([np.ones(2), np.empty(0, object)])})
    assert [(f.node, f.sample) for f in report.errors] == [("share", "row 1")]


@pytest.mark.parametrize(
    ("cell", "phrase"),
    [
        (None, "is missing"),
        (np.ones((1, 1, 1), int), "tokens"),
        (np.array([0.5]), "tokens"),
        (ragged([[1], [1, 2]]), "equal lengths"),
    ],
)
def test_a_row_that_does_not_fit_is_named(cell, phrase):
    rows = [np.array([1.0])] * 9
    rows[6] = cell
    with pytest.raises(ts.InvalidError, match=rf"(?s)^row 6 \(id=106\): .*{phrase}"):
        checked(embedding(), {"tokens": ragged(rows)}, cuts=[4], ids=list(range(100, 109)))


@pytest.mark.parametrize(
    ("declared", "column", "shapes"),
    [
        (["n", 2], values(3, 2), [(3, 2)]),
        (None, values(3, 2), [(3, 2)]),
        (["n", 1], values(3), [(3, 1)]),
        ([1, 2], values(3, 2), [(1, 2)] * 3),
        (["n", 2], values(3, 5, 2), [(5, 2)] * 3),
        ([], values(3), [()] * 3),
        (["n", "k"], ragged([values(1), values(2), values(1)]), [(2, 1), (1, 2)]),
        (["n", 2, 2], ragged([ragged([values(2), values(2)])] * 3), [(3, 2, 2)]),
    ],
)
def test_rows_are_stacked_where_the_model_allows(declared, column, shapes):
    session = ts.load(model([node("Neg", ["x"], ["y"])], [port("x", declared)]))
    rows = Rows(session.inputs, {"x": column})
    assert [rows.feeds(batch)["x"].shape for batch in rows.batches(4)] == shapes
    assert len(predict(session, rows, ["y"], 4, str)["y"]) == 3


def test_columns_match_inputs_by_name_or_as_told():
    inputs = [port("a", ["n"]), port("b", ["n"])]
    ports = ts.load(model([node("Add", ["a", "b"], ["y"])], inputs, weights=[weight("b", values(1))])).inputs
    assert match_columns(ports, ["a", "extra"], None) == {"a": "a"}
    assert match_columns(ports, ["a", "b", "c"], {"a": "c"}) == {"a": "c", "b": "b"}
    for given, phrase in [
        (None, "no column for the input 'a'"),
        ({"c": "a"}, "no input 'c'"),
        ({"a": "d"}, "no column 'd'"),
    ]:
        with pytest.raises(ts.InvalidError, match=phrase):
            match_columns(ports, ["c"], given)


def test_predictions_keep_the_order_of_ragged_rows():
    session = ts.load(embedding())
    cells = [np.arange(1, 2 + row % 3) + row % 4 for row in range(20)]
    column = predict(session, Rows(session.inputs, {"tokens": ragged(cells)}), ["y"], 4, str)["y"]
    for cell, result in zip(cells, column, strict=True):
        assert_same(result, session.run(cell[None])["y"][0])


def test_a_prediction_that_fails_names_its_row():
    session = ts.load(embedding())
    with pytest.raises(ts.FindingError, match="in row 2"):
        predict(
            session, Rows(session.inputs, {"tokens": np.array([[1], [2], [99]])}), ["y"], 4, "row {}".format
        )
    session = ts.load(model([node("ReduceSum", ["x"], ["y"], keepdims=0)], [port("x", ["n"])]))
    with pytest.raises(ts.InvalidError, match="'y' has the shape"):
        predict(session, Rows(session.inputs, {"x": values(3)}), ["y"], 4, str)


def test_a_shard_is_a_search_of_its_own_seed():
    session = ts.load(embedding(), threads=1)
    search = Search([], (0.01, simulated_element("fp16"), True, False), 61, 2, 5, {}, [])
    for shard, cases in enumerate([31, 30]):
        report = report_of(session, search.run(session, shard), ranges=search.searched_ranges(session))
        assert summary(report) == summary(
            ts.check(session, fuzz=cases, seed=5 * 2**32 + shard, precision="fp16")
        )
        assert f"of seed {5 * 2**32 + shard}: " in report.errors[0].sample
        again = ts.check(session, report.sample_of(report.errors[0]).inputs, precision="fp16")
        assert again.errors[0].message == report.errors[0].message


def shipped(source, folder, signature=""):
    """The session that a worker gets, when the model's folder is gone."""
    parcel = pickle.dumps(_parcel.pack(source, _parcel.load(source, signature), signature))
    shutil.rmtree(folder)
    return pickle.loads(parcel).open(threads=1)


def test_external_data_travels_and_nothing_else(tmp_path):
    path = with_external_data(tmp_path / "model")
    (path.parent / "unrelated.bin").write_bytes(b"x")
    assert set(_parcel.pack(path, ts.load(path), "").files) == {
        "model.onnx",
        "shift.bin",
        "weights/scale.bin",
    }
    assert_same(shipped(path, path.parent).run(values(2, 4))["y"], values(2, 4) * 3 + 1)


@pytest.mark.parametrize("is_absolute", [False, True])
def test_an_unread_location_outside_the_folder_does_not_travel(tmp_path, is_absolute):
    (tmp_path / "outside.bin").write_bytes(bytes(4))
    (tmp_path / "model").mkdir()
    tensor = weight("unread", np.float32(0))
    tensor.external_data.add(
        key="location", value=str(tmp_path / "outside.bin") if is_absolute else "../outside.bin"
    )
    unused = function("unused", [node("Constant", [], ["y"], value=tensor)])
    path = saved(tmp_path / "model", model([node("Neg", ["x"], ["y"])], [port("x")], functions=[unused]))
    assert len(ts._core.external_locations(bytes(path))) == 1
    assert set(_parcel.pack(path, ts.load(path), "").files) == {"model.onnx"}


@pytest.mark.parametrize("inside", ["", "saved_model.pb"])
def test_a_saved_model_travels_with_its_variables(tmp_path, inside):
    folder = written(tmp_path / "model", counter(start=5.0))
    assert shipped(folder / inside, folder, "peek").run() == {"total": np.float32(5)}


def test_each_row_starts_from_the_first_values_of_the_variables(tmp_path):
    folder = written(tmp_path / "model", counter())
    x = np.full(4, 2e37, np.float32)
    assert not ts.check(folder, samples=list(x)).ok
    assert checked(folder, {"x": x}).ok
    with pytest.raises(ts.UnsupportedError, match="keeps variables"):
        tensorsan.ray.infer(folder, None)


@pytest.fixture
def no_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)


@pytest.mark.parametrize(
    "call",
    [
        tensorsan.ray.init,
        lambda: tensorsan.ray.check_dataset(square(), None),
        lambda: tensorsan.ray.infer(square(), None),
        lambda: tensorsan.ray.fuzz(square(), cases=1),
    ],
)
def test_without_ray_the_error_names_the_extra(no_ray, call):
    with pytest.raises(ts.UnsupportedError, match=r"pip install 'tensorsan\[ray\]'"):
        call()


@pytest.mark.parametrize(
    ("command", "options", "phrase"),
    [
        ("check_dataset", {"batch_size": 0}, "batch_size is 0"),
        ("check_dataset", {"threads": 0.5}, "threads is 0.5"),
        ("check_dataset", {"threads": None}, "threads is None"),
        ("check_dataset", {"precision": "fp8"}, "no precision"),
        ("check_dataset", {"tolerance": -1}, "tolerance"),
        ("check_dataset", {"suppressions": "missing.supp"}, "missing.supp"),
        ("check_dataset", {"model": b"text"}, "<memory>"),
        ("infer", {"outputs": ["z"]}, "no output 'z'"),
        ("infer", {"workers": 0}, "workers is 0"),
        ("fuzz", {"cases": 0}, "cases is 0"),
        ("fuzz", {"cases": 1, "seed": 2**32}, "seed"),
        ("fuzz", {"cases": 1, "ranges": {"z": (0, 1)}}, "names no input"),
        ("fuzz", {"cases": 1, "dims": {"m": 1}}, "'m'"),
        ("fuzz", {"cases": 1, "samples": [values(1), values(1, 1)]}, "^sample 1: "),
    ],
)
def test_bad_arguments_are_refused_before_ray_is_needed(no_ray, command, options, phrase):
    given = {"model": square()} | ({} if command == "fuzz" else {"dataset": None}) | options
    with pytest.raises(ts.InvalidError, match=phrase):
        getattr(tensorsan.ray, command)(**given)


def test_a_session_is_refused():
    with pytest.raises(ts.InvalidError, match="path, or its bytes"):
        tensorsan.ray.fuzz(ts.load(square()), cases=1)


def test_an_address_must_answer():
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{own.getsockname()[1]}"
        with pytest.raises(ts.InvalidError, match="no Ray cluster answers"):
            _start.reach(address)
        own.listen()
        assert _start.reach(address)
        for malformed in (f"ray://{address}", "127.0.0.1", "127.0.0.1:port"):
            with pytest.raises(ts.InvalidError, match="HOST:PORT"):
                _start.reach(malformed)
