"""Models as scikit-learn's exporter and ONNX Runtime's transformer optimiser write them."""

import collections
import warnings

import numpy as np
import onnx
import pytest
from domain_cases import assert_agree, by_onnxruntime, kernels_of

from tools.outputs import read_npz
from tools.zoo.catalog import MODELS

pytestmark = pytest.mark.heavy

f32 = np.float32


def estimators():
    from sklearn import ensemble, linear_model, svm, tree

    few = {"n_estimators": 20, "random_state": 0}
    return {
        "logistic": linear_model.LogisticRegression(),
        "ridge": linear_model.Ridge(),
        "sgd": linear_model.SGDClassifier("log_loss", alpha=0.01, random_state=0),
        "svm": svm.SVC(),
        "svr": svm.SVR(),
        "tree": tree.DecisionTreeClassifier(random_state=0),
        "forest": ensemble.RandomForestClassifier(n_estimators=21, min_samples_leaf=3, random_state=0),
        "forest-regressor": ensemble.RandomForestRegressor(**few),
        "boosting": ensemble.GradientBoostingClassifier(**few),
        "boosting-regressor": ensemble.GradientBoostingRegressor(**few),
        "ada-boost": ensemble.AdaBoostClassifier(**few),
    }


REGRESSORS = ["ridge", "svr", "forest-regressor", "boosting-regressor"]
CLASSIFIERS = ["logistic", "sgd", "svm", "tree", "forest", "boosting", "ada-boost"]


def fitted(name, classes):
    """A pipeline on five numeric columns with gaps and one of categories, and unseen samples."""
    from sklearn import compose, impute, pipeline, preprocessing

    random = np.random.default_rng(0)
    x = f32(np.column_stack([random.normal(3, 2, (500, 5)), random.integers(4, size=500)]))
    y = x[:, 0] - x[:, 1] * x[:, 5] / 2 + np.sin(x[:, 2])
    if classes:
        y = np.array(classes)[np.argsort(np.argsort(y)) * len(classes) // len(y)]
    x[:, :5][random.random((500, 5)) < 0.05] = np.nan
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    categories = preprocessing.OneHotEncoder(sparse_output=False)
    columns = compose.make_column_transformer((numbers, [0, 1, 2, 3, 4]), (categories, [5]))
    return pipeline.make_pipeline(columns, estimators()[name]).fit(x[:400], y[:400]), x[400:]


def exported(trained, x, options=None):
    from skl2onnx import to_onnx

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return to_onnx(trained, x, options=options)


@pytest.mark.parametrize(
    ("name", "classes"),
    [(name, None) for name in REGRESSORS]
    + [(name, classes) for name in CLASSIFIERS for classes in ([3, 8], ["low", "middle", "high"])],
)
def test_a_scikit_learn_pipeline(tensorsan, tmp_path, name, classes):
    trained, x = fitted(name, classes)
    made = exported(trained, x, {id(trained): {"zipmap": False}} if classes else None)
    expected = by_onnxruntime(made, {"X": x})
    actual = tensorsan.run(made, {"X": x})
    assert_agree(actual, expected, 1e-4)
    if classes:
        assert actual["label"].tolist() == trained.predict(x).tolist()
    report = tensorsan.check(made, {"X": x})
    assert not report.errors, report.text

    flags = tensorsan.input_flags({"X": x})
    result = tensorsan.raw("opt", tensorsan.save(made), *flags, "-o", tmp_path / "opt.onnx")
    assert result.returncode == 0, result.stderr
    assert_agree(by_onnxruntime(onnx.load(tmp_path / "opt.onnx"), {"X": x}), expected, 1e-4)


@pytest.mark.parametrize("classes", [[3, 8], ["low", "middle", "high"]])
def test_the_exporter_s_default_output(tensorsan, tmp_path, classes):
    trained, x = fitted("logistic", classes)
    made = exported(trained, x)
    scores = tensorsan.run(made, {"X": x})["output_probability"]
    np.testing.assert_allclose(scores, trained.predict_proba(x), atol=1e-4)

    flags = tensorsan.input_flags({"X": x})
    result = tensorsan.raw("opt", tensorsan.save(made), *flags, "-o", tmp_path / "opt.onnx")
    assert result.returncode == 0, result.stderr
    rows = by_onnxruntime(onnx.load(tmp_path / "opt.onnx"), {"X": x})["output_probability"]
    np.testing.assert_allclose(
        [[row[label] for label in trained.classes_] for row in rows], scores, atol=1e-4
    )


@pytest.mark.zoo
@pytest.mark.parametrize("attention", ["Attention", "MultiHeadAttention"])
def test_minilm_after_the_transformer_optimiser(tensorsan, attention):
    from onnxruntime.transformers import fusion_options, optimizer

    model = MODELS["minilm"]
    options = fusion_options.FusionOptions("bert")
    options.use_multi_head_attention = attention == "MultiHeadAttention"
    made = optimizer.optimize_model(str(model.fetch()), "bert", 12, 384, options, opt_level=1).model
    counts = collections.Counter(node.op_type for node in made.graph.node)
    assert (counts[attention], counts["BiasGelu"]) == (6, 6), counts
    assert counts["SkipLayerNormalization"] >= 12, counts

    for size in ("small", "medium"):
        feeds = read_npz(model.inputs(size))
        assert_agree(tensorsan.run(made, feeds), by_onnxruntime(made, feeds), 1e-4)
        report = tensorsan.check(made, feeds)
        assert not report.findings, report.text
    before, after = (
        collections.Counter(kernels_of(tensorsan, each, feeds)) for each in (model.fetch(), made)
    )
    assert (after["attention"], after["layer-norm"], after["matmul-packed"]) == (6, 13, 24), after
    assert after["elementwise"] <= before["elementwise"] + 1, after  # Biases and GELUs are epilogues.
