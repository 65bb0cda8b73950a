"""The operators of ai.onnx.ml, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest
from domain_cases import Cases, Fed, assert_agree, by_onnxruntime, kernels_of
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_builders import damaged_copies, node

f32 = np.float32
ML = "ai.onnx.ml"
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
FEATURES = 4
LEVELS = [-np.inf, -1, -0.5, 0, 0.5, 1, np.inf, np.nan]  # Few, so that features often equal thresholds.


@pytest.fixture
def cases():
    return Cases(ML, 3)


def samples(cases, rows=37, dtype=f32):
    return Fed(cases.random.choice(LEVELS, (rows, FEATURES)).astype(dtype))


def floats(cases, count):
    return cases.normal(count).tolist()


def forest(cases, prefix, targets, trees=8, positive=False):
    """Random trees, with ids that are neither dense nor in order."""
    random, nodes, leaves = cases.random, [], []

    def grow(tree, ids, depth):
        own = ids.pop()
        row = [tree, own, "LEAF", 0, 0.0, 0, 0, 0]
        nodes.append(row)
        if depth > 0 and random.random() < 0.85:
            row[2:6] = (
                str(random.choice(MODES)),
                int(random.integers(FEATURES)),
                random.choice(LEVELS[:-1]),
                int(random.integers(2)),
            )
            row[6:] = grow(tree, ids, depth - 1), grow(tree, ids, depth - 1)
        else:
            leaves.extend(
                (tree, own, t, random.random() / trees if positive else random.normal()) for t in targets
            )
        return own

    for tree in range(trees):
        grow(3 * tree, [*(random.permutation(30) + 1).tolist(), 0], 4)
    names = [
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "missing_value_tracks_true",
        "truenodeids",
        "falsenodeids",
    ]
    names = [f"nodes_{name}" for name in names] + [
        f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")
    ]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]), strict=True))


def in_doubles(attributes):
    reals = ("nodes_values", "target_weights", "class_weights", "base_values")
    return {
        f"{name}_as_tensor" if name in reals else name: numpy_helper.from_array(np.float64(value))
        if name in reals
        else value
        for name, value in attributes.items()
    }


def test_tree_regressors(tensorsan, cases):
    op = "TreeEnsembleRegressor"
    for aggregate, targets, rows in itertools.product(("SUM", "AVERAGE", "MIN", "MAX"), (1, 3), (1, 300)):
        trees = forest(cases, "target", range(targets), trees=11)
        options = {
            "n_targets": targets,
            "aggregate_function": aggregate,
            "base_values": floats(cases, targets),
        }
        cases.add(op, samples(cases, rows), **options, **trees)
    for transform in TRANSFORMS:
        cases.add(
            op, samples(cases), n_targets=3, post_transform=transform, **forest(cases, "target", (0, 2))
        )
    cases.add(op, samples(cases, dtype=np.float64), n_targets=1, **in_doubles(forest(cases, "target", [0])))
    cases.assert_pass(tensorsan)


def test_probit(tensorsan, cases):
    trees = forest(cases, "target", [0], positive=True)
    cases.add("TreeEnsembleRegressor", samples(cases), n_targets=1, post_transform="PROBIT", **trees)
    cases.assert_pass(tensorsan, tolerance=2e-3)  # Its formula cancels near the middle.


def test_tree_classifiers(tensorsan, cases):
    def add(labels, trees, x=None, **options):
        name = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
        cases.add(
            "TreeEnsembleClassifier",
            x or samples(cases),
            outputs=(0, 1),
            **{name: labels},
            **trees,
            **options,
        )

    for transform in TRANSFORMS:
        add(
            [7, 3, 5],
            forest(cases, "class", range(3)),
            post_transform=transform,
            base_values=floats(cases, 3),
        )
    add(["a", "b", "ç"], forest(cases, "class", range(3)))
    add([7, 3, 5], forest(cases, "class", range(3)), Fed(cases.random.integers(-1, 2, (9, FEATURES))))
    add([7, 3, 5], in_doubles(forest(cases, "class", range(3))), samples(cases, dtype=np.float64))
    add(["no", "yes"], forest(cases, "class", [0], positive=True))
    add([4, 2], forest(cases, "class", [0]))
    add([4, 2], forest(cases, "class", [0]), post_transform="LOGISTIC", base_values=[0.3])
    cases.assert_pass(tensorsan)


def ensemble(cases, targets, dtype=f32):
    """Random trees as version 5 lists them."""
    random, nodes, members, leaves = cases.random, [], [], []

    def grow(depth):
        if depth == 0:
            leaves.append((int(random.integers(targets)), random.normal()))
            return len(leaves) - 1, 1
        own, mode = len(nodes), random.integers(7)
        nodes.append(
            [mode, random.choice(LEVELS[1:-2]), int(random.integers(FEATURES)), int(random.integers(2))]
        )
        members.extend([*random.choice([-1, 0, 1], 2, replace=False), np.nan] if mode == 6 else [])
        nodes[own] += [*grow(depth - 1), *grow(random.integers(depth))]
        return own, 0

    roots = [grow(4)[0] for _ in range(6)]
    modes, splits, *lists = zip(*nodes, strict=True)
    names = [
        "featureids",
        "missing_value_tracks_true",
        "truenodeids",
        "trueleafs",
        "falsenodeids",
        "falseleafs",
    ]
    ids, weights = zip(*leaves, strict=True)
    tensors = {
        "nodes_splits": dtype(splits),
        "leaf_weights": dtype(weights),
        "membership_values": dtype(members),
        "nodes_modes": np.uint8(modes),
    }
    return (
        {"n_targets": targets, "tree_roots": roots, "leaf_targetids": ids}
        | {f"nodes_{name}": values for name, values in zip(names, lists, strict=True)}
        | {name: numpy_helper.from_array(values) for name, values in tensors.items()}
    )


def test_tree_ensembles_of_version_5(tensorsan):
    def whole(dtype):  # ONNX Runtime's sets hold only integers.
        return Fed(cases.random.choice([-1, 0, 1, 2, np.nan], (37, FEATURES)).astype(dtype))

    cases = Cases(ML, 5)
    for aggregate, dtype in itertools.product(range(4), (f32, np.float64)):
        cases.add("TreeEnsemble", whole(dtype), aggregate_function=aggregate, **ensemble(cases, 2, dtype))
    cases.assert_pass(tensorsan)

    # ONNX Runtime takes 1 for the logistic function and 2 for softmax, against the specification.
    x, trees = whole(f32), ensemble(cases, 3)
    for transform, theirs in ((1, 2), (2, 1), (3, 3)):
        peer = Cases(ML, 5).add("TreeEnsemble", x, post_transform=theirs, **trees)
        ours = Cases(ML, 5).add("TreeEnsemble", x, post_transform=transform, **trees)
        assert_agree(tensorsan.run(ours.model(), ours.feeds), by_onnxruntime(peer.model(), peer.feeds))


def test_a_forest_has_a_kernel(tensorsan, cases):
    cases.add("TreeEnsembleRegressor", samples(cases), n_targets=1, **forest(cases, "target", [0]))
    assert kernels_of(tensorsan, cases.model(True), cases.feeds) == ["forest"]


def test_conversion_to_float16_leaves_a_forest_in_float32(tensorsan, cases, tmp_path):
    made = cases.add("TreeEnsembleRegressor", Fed(cases.normal(9, 4)), **STUMP).model()
    made.graph.node.append(node("Tanh", [made.graph.output[0].name], ["y"]))
    made.graph.output[0].name = "y"
    flags = [*tensorsan.input_flags(cases.feeds), "--to", "fp16", "-o", tmp_path / "half.onnx"]
    result = tensorsan.raw("convert", tensorsan.save(made), *flags)
    assert result.returncode == 0, result.stderr
    onnx.checker.check_model(tmp_path / "half.onnx", full_check=True)
    assert_agree(
        by_onnxruntime(onnx.load(tmp_path / "half.onnx"), cases.feeds),
        by_onnxruntime(made, cases.feeds),
        1e-3,
    )


def test_linear_models(tensorsan, cases):
    x = Fed(cases.normal(9, 4))
    for transform in TRANSFORMS:
        options = {
            "coefficients": floats(cases, 12),
            "intercepts": floats(cases, 3),
            "post_transform": transform,
        }
        cases.add("LinearRegressor", x, targets=3, **options)
        cases.add("LinearClassifier", x, outputs=(0, 1), classlabels_ints=[5, 1, 3], multi_class=1, **options)
    cases.add("LinearRegressor", x, coefficients=floats(cases, 4))
    options = {
        "coefficients": floats(cases, 8),
        "intercepts": floats(cases, 2),
        "classlabels_strings": ["p", "q"],
    }
    cases.add("LinearClassifier", Fed(cases.random.integers(-5, 5, (9, 4))), outputs=(0, 1), **options)
    cases.add("LinearClassifier", Fed(cases.normal(4), ()), outputs=(0, 1), **options)
    cases.assert_pass(tensorsan)


def test_one_margin_for_two_classes_follows_onnx_s_reference(tensorsan, cases):
    options = {"coefficients": floats(cases, 4), "intercepts": [0.2], "classlabels_ints": [0, 1]}
    cases.add(
        "LinearClassifier", Fed(cases.normal(9, 4)), outputs=(0, 1), post_transform="LOGISTIC", **options
    )
    results = ReferenceEvaluator(cases.model()).run(None, cases.feeds)
    cases.assert_pass(tensorsan, expected=dict(zip(cases.nodes[0].output, results, strict=True)))


def test_support_vector_machines(tensorsan, cases):
    x = Fed(cases.normal(9, 4))
    for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        shared = {
            "kernel_type": kernel,
            "kernel_params": [0.3, 0.5, 3.0],
            "support_vectors": floats(cases, 28),
        }
        for one_class in (0, 1):
            cases.add(
                "SVMRegressor",
                x,
                n_supports=7,
                coefficients=floats(cases, 7),
                rho=[0.1],
                one_class=one_class,
                **shared,
            )
        for counts, calibrated in itertools.product(([3, 4], [2, 1, 3, 1]), (False, True)):
            classes = len(counts)
            pairs = classes * (classes - 1) // 2
            options = {
                "coefficients": floats(cases, 7 * (classes - 1)),
                "rho": floats(cases, pairs),
                "vectors_per_class": counts,
            }
            options |= {"prob_a": floats(cases, pairs), "prob_b": floats(cases, pairs)} if calibrated else {}
            options |= {"classlabels_strings": list("wxyz")} if classes == 4 else {"classlabels_ints": [8, 2]}
            cases.add("SVMClassifier", x, outputs=(0, 1), **options, **shared)
    linear = {"kernel_params": [0.0] * 3, "rho": [0.4]}
    cases.add("SVMRegressor", x, coefficients=floats(cases, 4), **linear)
    cases.add(
        "SVMClassifier",
        x,
        outputs=(0, 1),
        coefficients=floats(cases, 12),
        classlabels_ints=[3, 2, 1],
        **linear,
    )
    cases.assert_pass(tensorsan, tolerance=1e-4)


def test_preprocessing(tensorsan, cases):
    x = cases.normal(6, 4) * f32([[1], [0], [1], [1], [1], [1]])
    whole = cases.random.integers(-3, 4, (6, 4))
    for data in (x, np.float64(x), whole, np.int32(whole)):
        cases.add("Scaler", Fed(data), offset=floats(cases, 4), scale=floats(cases, 4))
        cases.add("Scaler", Fed(data), offset=[0.5], scale=[3.0])
        cases.add("ArrayFeatureExtractor", Fed(data), np.array([[3, 0], [3, 1]]))
        cases.add("ArrayFeatureExtractor", Fed(data[0], ()), np.array([2, 1]))
        cases.add("FeatureVectorizer", Fed(data), Fed(data), Fed(data), inputdimensions=[4, 2, 6])
    for norm, data in itertools.product(("MAX", "L1", "L2"), (x, x[0], np.abs(whole))):
        cases.add("Normalizer", Fed(data), norm=norm)
    cases.add("Binarizer", Fed(x)).add("Binarizer", Fed(x), threshold=0.5)
    cases.add("Imputer", samples(cases), imputed_value_floats=floats(cases, 4), replaced_value_float=np.nan)
    cases.add("Imputer", Fed(x), imputed_value_floats=[9.0], replaced_value_float=0.0)
    cases.add("Imputer", Fed(whole), imputed_value_int64s=[5, 6, 7, 8], replaced_value_int64=-1)
    cases.assert_pass(tensorsan)


TEXTS = np.array([["b", "?", ""], ["é", "a", "b"]])
NUMBERS = np.array([[3, 0, -1], [7, 1, 3]])
COLUMNS = {
    "strings": (TEXTS, ["a", "b", "é"], {"default_string": "none"}),
    "int64s": (NUMBERS, [3, 7, -1], {"default_int64": 42}),
    "floats": (f32(NUMBERS) / 2, [1.5, 0.0, -0.5], {"default_float": 2.5}),
}


def test_encoders(tensorsan, cases):
    for (source, (data, keys, _)), (target, (_, values, default)) in itertools.product(
        COLUMNS.items(), repeat=2
    ):
        lists = {f"keys_{source}": keys, f"values_{target}": values}
        cases.add("LabelEncoder", Fed(data), **lists).add("LabelEncoder", Fed(data), **lists, **default)
    for data in (TEXTS, NUMBERS):
        cases.add(
            "CategoryMapper",
            Fed(data),
            cats_strings=["a", "b"],
            cats_int64s=[7, 3],
            default_int64=9,
            default_string="z",
        )
    cases.add("OneHotEncoder", Fed(TEXTS), cats_strings=["b", "a", "c"])
    cases.add("OneHotEncoder", Fed(f32(NUMBERS)), cats_int64s=[7, 3])
    cases.add("OneHotEncoder", Fed(NUMBERS), cats_int64s=[7, 3, 0, 1, -1], zeros=0)
    cases.add("ArrayFeatureExtractor", Fed(TEXTS), np.array([2, 0]))
    cases.assert_pass(tensorsan)


def test_the_first_and_the_newest_label_encoder(tensorsan):
    first = Cases(ML, 1)
    for data in (TEXTS, NUMBERS):
        first.add("LabelEncoder", Fed(data), classes_strings=["a", "b"], default_int64=-5, default_string="z")
    first.assert_pass(tensorsan)
    newest = Cases(ML, 4)
    tensors = {"keys": np.array([np.nan, 0.5, 0.0]), "values": np.array([1, 2, 3]), "default": np.array([9])}
    newest.add(
        "LabelEncoder",
        samples(newest, dtype=np.float64),
        **{f"{name}_tensor": numpy_helper.from_array(value) for name, value in tensors.items()},
    )
    newest.assert_pass(tensorsan)


def test_an_unknown_category_is_a_finding(tensorsan, cases):
    cases.add("OneHotEncoder", Fed(TEXTS), cats_strings=["a", "b"], zeros=0)
    (error,) = tensorsan.check(cases.model(), cases.feeds).errors
    assert (error["kind"], error["op"]) == ("out-of-bounds", "OneHotEncoder")


def test_a_nan_that_no_imputer_removes_is_an_error(tensorsan, cases):
    x = cases.normal(3, 4)
    x[1, 2] = np.nan
    cases.add(
        "LinearClassifier",
        Fed(x),
        coefficients=floats(cases, 8),
        intercepts=[0.0, 1.0],
        classlabels_ints=[0, 1],
    )
    assert [error["kind"] for error in tensorsan.check(cases.model(), cases.feeds).errors] == ["nan"]


STUMP = {
    "n_targets": 1,
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [1, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
}


@pytest.mark.parametrize("weights", [[np.nan, 2.0], [3e38, 2.0]])
def test_a_fault_in_a_forest_has_a_repro(tensorsan, cases, tmp_path, weights):
    x = f32([[1, 1], [1, -1]])
    cases.add("TreeEnsembleRegressor", Fed(x), **STUMP | {"target_weights": weights, "base_values": [3e38]})
    (error,) = tensorsan.check(cases.model(True), cases.feeds, "--repro", tmp_path / "repro").errors
    assert (error["kind"], error["op"]) == ("nan" if np.isnan(weights[0]) else "inf", "TreeEnsembleRegressor")
    (path,) = (tmp_path / "repro").glob("*.onnx")
    onnx.checker.check_model(path, full_check=True)
    (y,) = by_onnxruntime(onnx.load(path), {onnx.load(path).graph.input[0].name: x[1:]}).values()
    assert not np.isfinite(y).any()


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_modes": ["BRANCH_LEQ", "BRANCH_LT", "LEAF"]}, "cycle"),
        ({"nodes_falsenodeids": [9, 0, 0]}, "node 9 of tree 0"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes with the id 1"),
        ({"nodes_featureids": [-1, 0, 0]}, "a feature is -1"),
        ({"nodes_featureids": [2**40, 0, 0]}, "a feature is"),
        ({"nodes_values": [0.0]}, "'nodes_values' has a length of 1"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "mode 'BRANCH'"),
        ({"target_treeids": [0, 4]}, "tree 4"),
        ({"target_ids": [0, 1]}, "target or class is 1"),
        ({"target_ids": [0]}, "differ in length"),
        ({"n_targets": 2**40}, "targets"),
        ({"base_values": [1.0, 2.0]}, "2 base values"),
        ({"post_transform": "CUBE"}, "'CUBE'"),
        (dict.fromkeys(set(STUMP) - {"n_targets"}), "no trees"),
    ],
)
def test_a_malformed_tree_is_refused(tensorsan, cases, change, phrase):
    cases.add("TreeEnsembleRegressor", samples(cases), **STUMP | change).assert_refused(tensorsan, phrase)


def test_too_few_features_are_a_finding(tensorsan, cases):
    cases.add("TreeEnsembleRegressor", Fed(np.ones((3, 1), f32)), **STUMP)
    report = tensorsan.check(cases.model(), cases.feeds)
    assert [error["kind"] for error in report.errors] == ["shape"]
    assert "reads 2 features" in report.text


def test_a_very_deep_tree(tensorsan, cases):
    depth = 50_000
    forks, zeros = list(range(depth)), [0] * (depth + 2)
    chain = {
        "nodes_treeids": zeros,
        "nodes_featureids": zeros,
        "nodes_nodeids": [*forks, depth, depth + 1],
        "nodes_modes": ["BRANCH_GT"] * depth + ["LEAF"] * 2,
        "nodes_values": list(map(float, range(depth + 2))),
        "nodes_truenodeids": [*forks[1:], depth, 0, 0],
        "nodes_falsenodeids": [depth + 1] * (depth + 2),
        "target_nodeids": [depth, depth + 1],
    }
    cases.add("TreeEnsembleRegressor", Fed(f32([[depth], [depth - 1], [0]])), **STUMP | chain)
    assert_agree(tensorsan.run(cases.model(), cases.feeds), {cases.nodes[0].output[0]: f32([[1], [2], [2]])})


def test_damaged_models_never_crash(tensorsan, tmp_path):
    cases = Cases(ML, 5)
    cases.add("TreeEnsemble", samples(cases), **ensemble(cases, 2)).add(
        "TreeEnsembleRegressor", samples(cases), **STUMP
    )
    machine = {
        "support_vectors": floats(cases, 8),
        "coefficients": [1.0, -1.0],
        "rho": [0.0],
        "vectors_per_class": [1, 1],
    }
    cases.add("SVMClassifier", samples(cases), outputs=(0, 1), classlabels_ints=[0, 1], **machine)
    statuses = set()
    for content in damaged_copies(cases.model().SerializeToString(), 60, seed=1):
        (tmp_path / "damaged.onnx").write_bytes(content)
        statuses.add(tensorsan.raw("run", tmp_path / "damaged.onnx", timeout=20).returncode)
    assert {0, 2} <= statuses


def test_a_model_may_import_only_this_domain(tensorsan, cases):
    made = cases.add("TreeEnsembleRegressor", samples(cases), **STUMP).model()
    expected = by_onnxruntime(made, cases.feeds)
    made.opset_import[0].version = 1  # As exporters write when they use none of its operators.
    assert_agree(tensorsan.run(made, cases.feeds), expected)
    del made.opset_import[0]
    assert_agree(tensorsan.run(made, cases.feeds), expected)
