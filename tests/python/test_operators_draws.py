"""The random operators follow their distributions, and a diagnosis meets the numbers of the run."""

import numpy as np
import pytest
from onnx.helper import make_node as node
from onnx_builders import assert_same, graph, model, port, weight

COUNT = 20_000
ZEROS = weight("x", np.zeros(COUNT, np.float32))
CHANCES = weight("x", np.full(COUNT, 0.25, np.float32))
LOGITS = weight("x", np.float32([[0, -np.inf, np.log(3)]]))


@pytest.mark.parametrize(
    ("drawing", "operand", "dtype", "mean", "deviation"),
    [
        (node("RandomNormal", [], ["y"], shape=[COUNT], mean=3.0, scale=2.0), ZEROS, np.float32, 3, 2),
        (node("RandomNormalLike", ["x"], ["y"], dtype=11), ZEROS, np.float64, 0, 1),
        (node("RandomUniform", [], ["y"], shape=[COUNT], low=2.0, high=8.0), ZEROS, np.float32, 5, 3**0.5),
        (node("RandomUniformLike", ["x"], ["y"], seed=4.0), ZEROS, np.float32, 0.5, 12**-0.5),
        (node("Bernoulli", ["x"], ["y"]), CHANCES, np.float32, 0.25, 3**0.5 / 4),
        (node("Multinomial", ["x"], ["y"], sample_size=COUNT), LOGITS, np.int32, 1.5, 3**0.5 / 2),
    ],
)
def test_distributions(tensorsan, drawing, operand, dtype, mean, deviation):
    y = tensorsan.run(model([drawing], weights=[operand]), None)["y"].ravel()
    assert (y.dtype, y.size) == (dtype, COUNT)
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.03


def test_nodes_and_trips_draw_their_own_numbers(tensorsan):
    def draw(name, **attributes):
        return node("RandomUniform", [], [name], shape=[4], **attributes)

    body = graph([draw("row")], [port("i", [], np.int64), port("on", [], bool)], ["on", "row"])
    nodes = [draw("a"), draw("b"), draw("c", seed=1.0), draw("d", seed=1.0)]
    nodes.append(node("Loop", ["trips", ""], ["rows"], body=body))
    drawing = model(nodes, outputs=[*"abcd", "rows"], weights=[weight("trips", 3)])
    out = tensorsan.run(drawing, None)
    assert len(np.unique([out["a"], out["b"], out["c"], *out["rows"]])) == 24
    assert_same(out["c"], out["d"])
    for name, array in tensorsan.run(drawing, None, "--reference").items():
        assert_same(array, out[name])


def test_a_finding_names_the_element_that_was_drawn(tensorsan):
    nodes = [node("RandomNormal", [], ["noise"], shape=[64], mean=1.0), node("Sqrt", ["noise"], ["y"])]
    first_nan = np.isnan(tensorsan.run(model(nodes), None)["y"]).argmax()
    [error] = tensorsan.check(model(nodes), None).errors
    assert (error["node"], error["index"]) == ("y", [first_nan])
