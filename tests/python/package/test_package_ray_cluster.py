"""tensorsan.ray on real Ray: a cluster of two nodes on loopback, and the local Ray that it starts itself."""

import gc
import json
import os
import shutil
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_builders import assert_same, values
from package_helpers import output_of, saved, script
from ray_cluster import private_ray, two_nodes, wait_for
from ray_models import embedding, gated_log, summary, with_external_data

import tensorsan as ts
import tensorsan.ray
from tools import paths

pytestmark = [pytest.mark.package, pytest.mark.heavy]

ROWS = 100_000
BAD_ROW = 61_803


@pytest.fixture(scope="module")
def joined():
    with two_nodes() as cluster:
        tensorsan.ray.init(cluster.nodes.address)
        yield cluster


@pytest.fixture
def cluster(joined):
    joined.forget_events()
    return joined


@pytest.fixture
def data(cluster):
    import ray.data

    return ray.data


def haystack(data):
    """Every thousandth row has a harmless fault, so a block that counted twice or not at all would show."""

    def fill(batch):
        numbers = batch["id"]
        x = np.ones((len(numbers), 4), np.float32)
        x[numbers % 1000 == 500, 0] = 100
        x[numbers == BAD_ROW, 2] = -1
        return {"name": [f"doc-{n}" for n in numbers], "features": x, "label": numbers % 3}

    return data.range(ROWS, override_num_blocks=50).map_batches(fill)


def search(dataset):
    return tensorsan.ray.check_dataset(gated_log(), dataset, columns={"x": "features"}, id_column="name")


def assert_found(report, cluster):
    assert report.runs == ROWS
    assert [(f.severity, f.kind, f.node, f.runs, f.sample) for f in report.findings] == [
        ("error", "nan", "log", 1, f"row {BAD_ROW} (name='doc-{BAD_ROW}')"),
        ("note", "inf", "exp", 100, "row 500 (name='doc-500')"),
    ]
    assert_same(report.sample_of(report.errors[0]).inputs["x"], np.float32([[1, 1, -1, 1]]))
    assert len({event["node"] for event in cluster.events("run")}) == 2


def rows_in_batches(cluster):
    return sum(event["rows"] for event in cluster.events("run") if event["rows"] > 1)


def test_one_bad_row_in_100_000_is_found_and_named(cluster, data):
    import ray

    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
    dataset = haystack(data)
    assert_found(search(dataset), cluster)
    assert rows_in_batches(cluster) == ROWS
    loads = cluster.events("load")
    assert Counter(load["pid"] for load in loads) == {event["pid"]: 1 for event in cluster.events("run")}
    assert {load["threads"] for load in loads} == {1}
    assert not dataset.context.execution_options.preserve_order


def test_it_is_found_when_the_worker_that_has_just_met_it_is_killed(cluster, data):
    def kill():
        pid = cluster.halted_pid()
        done = rows_in_batches(cluster)
        os.kill(pid, signal.SIGKILL)
        return pid, done

    cluster.set_trap(rows=1, errors=1)
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill)
        assert_found(search(haystack(data)), cluster)
    victim, done = killing.result()
    assert 0 < done < ROWS < rows_in_batches(cluster)
    finders = [event["pid"] for event in cluster.events("run") if (event["rows"], event["errors"]) == (1, 1)]
    assert len(finders) == 2 and finders.count(victim) == 1


def test_it_is_found_when_a_whole_node_is_killed(cluster, data):
    def kill():
        doomed = cluster.second.node_id
        wait_for(lambda: sum(run["rows"] for run in cluster.events("run") if run["node"] == doomed) > 5000)
        cluster.set_trap(node=doomed, rows=1, findings=1)
        pid = cluster.halted_pid()
        done = rows_in_batches(cluster)
        cluster.note_processes()
        cluster.nodes.remove_node(cluster.second, allow_graceful=False)
        return pid, done

    try:
        with ThreadPoolExecutor() as pool:
            killing = pool.submit(kill)
            assert_found(search(haystack(data)), cluster)
        _, done = killing.result()
        assert 0 < done < ROWS < rows_in_batches(cluster)
    finally:
        cluster.add_second()


def test_ragged_rows_from_parquet_merge_as_in_one_process(data, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    random = np.random.default_rng(0)
    rows = [random.integers(0, 9, random.integers(1, 4)) for _ in range(300)]
    (tmp_path / "rows").mkdir()
    for part in range(3):
        cells = [row.tolist() for row in rows[100 * part : 100 * (part + 1)]]
        pq.write_table(pa.table({"tokens": cells, "note": ["text"] * 100}), tmp_path / f"rows/{part}.parquet")
    (tmp_path / "known.supp").write_text("version 1\nnan node=divide\n")
    options = {"precision": "fp16", "tolerance": 0.05, "suppressions": tmp_path / "known.supp"}
    dataset = data.read_parquet(tmp_path / "rows", override_num_blocks=3)
    report = tensorsan.ray.check_dataset(embedding(), dataset, **options)
    assert summary(report) == summary(ts.check(embedding(), samples=[row[None] for row in rows], **options))
    assert {f.kind for f in report.errors} == {"out-of-bounds", "overflow"}
    stored = [row["tokens"] for row in tensorsan.ray._stages.in_order(dataset).take_all()]
    for finding in report.errors:
        sample = report.sample_of(finding)
        assert sample.inputs["tokens"].tolist() == [stored[sample.rows[0]]]


def test_inference_keeps_columns_and_needs_no_shared_files(cluster, data, tmp_path):
    path, x = with_external_data(tmp_path / "model"), values(500, 4)
    items = [{"id": i, "x": x[i], "grade": i if i % 2 else None} for i in range(500)]
    dataset = data.from_items(items, override_num_blocks=4)
    results = tensorsan.ray.infer(path, dataset, threads=2, batch_size=4)
    chosen = tensorsan.ray.infer(path, dataset, keep=["x"], threads=2)
    shutil.rmtree(path.parent)
    rows = sorted(results.take_all(), key=lambda row: row["id"])
    assert [list(row) for row in rows] == [["id", "grade", "y"]] * 500
    assert [repr(row["grade"]) for row in rows] == [repr(item["grade"]) for item in items]
    assert_same(np.stack([row["y"] for row in rows]), x * 3 + 1)
    batch = chosen.take_batch(500)
    assert list(batch) == ["x", "y"]
    assert_same(batch["y"], batch["x"] * 3 + 1)
    assert {(load["threads"], load["node"]) for load in cluster.events("load")} == {
        (2, cluster.second.node_id)
    }


def test_inference_on_ragged_rows(data):
    items = [{"id": i, "tokens": [1 + i % 5] * (1 + i % 3 * (i > 20))} for i in range(60)]
    session = ts.load(embedding())
    rows = tensorsan.ray.infer(
        embedding(), data.from_items(items, override_num_blocks=2), batch_size=1
    ).take_all()
    assert sorted(row["id"] for row in rows) == list(range(60))
    for row in rows:
        assert_same(row["y"], session.run([items[row["id"]]["tokens"]])["y"][0])
    items[7]["tokens"] = [99]
    with pytest.raises(Exception, match=r"(?s)out-of-bounds.*in the row with \{'id': 7\}"):
        tensorsan.ray.infer(embedding(), data.from_items(items, override_num_blocks=1)).take_all()


def test_shards_add_up_to_searches_in_one_process_whatever_the_workers(cluster):
    options = {"precision": "fp16", "ranges": {"tokens": (0, 7)}}
    start = np.array([[1, 2]])
    first, second = (
        tensorsan.ray.fuzz(embedding(), start, cases=200, shards=4, seed=3, workers=n, **options)
        for n in (None, 1)
    )
    assert first.to_json() == second.to_json()
    shards = [ts.check(embedding(), start, fuzz=50, seed=3 * 2**32 + i, **options) for i in range(4)]
    assert len({shard.to_json() for shard in shards}) == 4
    counts = sum((Counter({(f.kind, f.node): f.runs for f in shard.errors}) for shard in shards), Counter())
    assert len(counts) >= 2 and {(f.kind, f.node): f.runs for f in first.errors} == counts
    assert first.runs == 201


def test_empty_blocks_do_not_shift_the_rows_and_counts_may_be_numpy_integers(data):
    items = [{"id": i, "x": [-1.0 if i == 77 else 1.0]} for i in range(100)]
    rest = data.from_items(items, override_num_blocks=10).filter(lambda row: row["id"] % 50 >= 25)
    counts = {"threads": np.int64(1), "workers": np.int64(2)}
    report = tensorsan.ray.check_dataset(gated_log(), rest, id_column="id", batch_size=np.int64(4), **counts)
    assert (report.runs, [(f.runs, f.sample) for f in report.findings]) == (50, [(1, "row 27 (id=77)")])
    assert tensorsan.ray.fuzz(gated_log(), cases=np.int64(5), shards=np.int64(2), **counts).runs == 5


def test_the_model_leaves_the_object_store_after_a_check(data, monkeypatch):
    import ray

    parcels, put = [], ray.put
    held = ray._private.worker.global_worker.core_worker.get_all_reference_counts

    def noting_put(value, **options):
        reference = put(value, **options)
        if isinstance(value, tensorsan.ray._parcel.Parcel):
            parcels.append(reference.hex().encode())
            assert parcels[0] in held()
        return reference

    def is_released():
        gc.collect()
        return parcels[0] not in held()

    monkeypatch.setattr(ray, "put", noting_put)
    tensorsan.ray.check_dataset(gated_log(), data.from_items([{"x": [1.0]}]))
    wait_for(is_released)


def test_mistakes_are_refused_on_the_driver(cluster, data):
    dataset = data.from_items([{"x": [1.0], "y": 0}])
    for command, options, phrase in [
        (tensorsan.ray.check_dataset, {"id_column": "key"}, "no column 'key'"),
        (tensorsan.ray.check_dataset, {"columns": {"x": "features"}}, "no column 'features'"),
        (tensorsan.ray.check_dataset, {"threads": 3}, "more than 2 CPUs"),
        (tensorsan.ray.infer, {"keep": ["key"]}, "no column 'key'"),
        (tensorsan.ray.infer, {}, "'y' is both"),
    ]:
        with pytest.raises(ts.InvalidError, match=phrase):
            command(gated_log(), dataset, **options)
    with pytest.raises(TypeError, match="not list"):
        tensorsan.ray.check_dataset(gated_log(), [])
    with pytest.raises(ts.InvalidError, match="empty"):
        tensorsan.ray.check_dataset(gated_log(), dataset.filter(lambda row: False))
    with pytest.raises(ts.InvalidError, match="already uses"):
        tensorsan.ray.init("local")
    tensorsan.ray.init(cluster.nodes.address)
    assert cluster.events("load") == []


def test_a_row_that_does_not_fit_is_named(data):
    items = [{"key": f"k{i}", "x": None if i == 13 else [1.0]} for i in range(20)]
    with pytest.raises(ts.InvalidError, match=r"^row 13 \(key='k13'\): input 'x' is missing"):
        tensorsan.ray.check_dataset(
            gated_log(), data.from_items(items, override_num_blocks=4), id_column="key"
        )


LOCAL = """
    import json, sys
    import tensorsan.ray

    report = tensorsan.ray.fuzz(sys.argv[1], cases=40, shards=2, ranges={"x": (-1, 1)})
    import psutil
    from ray._common.usage.usage_lib import usage_stats_enabled

    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [one for one in psutil.net_connections() if one.pid in {process.pid for process in family}]
    print(json.dumps({
        "nodes": [finding.node for finding in report.errors],
        "hosts": sorted({end.ip for one in sockets for end in (one.laddr, one.raddr) if end}),
        "commands": [one.info["cmdline"] for one in psutil.process_iter(["cmdline"]) if one in family],
        "pids": [process.pid for process in family],
        "usage_stats": usage_stats_enabled(),
    }))
"""


def test_by_default_a_local_ray_starts_on_loopback_and_ends_with_the_program(tmp_path):
    with private_ray():
        import ray  # noqa: F401 - It brings psutil.
        import psutil  # isort: skip

        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("RAY_USAGE_STATS_ENABLED", raising=False)
            output = output_of(script(tmp_path, LOCAL), saved(tmp_path, gated_log()))
        seen = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
        assert set(seen["nodes"]) == {"log"} and not seen["usage_stats"]
        assert {host.removeprefix("::ffff:") for host in seen["hosts"]} == {"127.0.0.1"}
        words = [word for command in seen["commands"] for word in command or ()]
        assert any(word.endswith("raylet") for word in words)
        assert not any(word.endswith("dashboard.py") for word in words)

        def has_ended(pid):
            try:
                return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        wait_for(lambda: all(map(has_ended, seen["pids"])))


def test_the_example():
    with private_ray():
        output = output_of(paths.ROOT / "examples/ray_dataset/find_row.py")
    assert "row 12345 (name='review-12345')" in output and "1 of 20000 rows" in output
