"""Each node test of the onnx package that ONNX Runtime passes must pass again after weft."""

import warnings
from dataclasses import dataclass

import numpy
import onnx
import pytest
from conftest import EVERY_FUSION, assert_same, optimised, rewritten_from_calls, session
from onnx.backend.test.case.node import collect_testcases

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Some cases overflow on purpose.
    CASES = collect_testcases(None)


@dataclass
class Passed:
    model: onnx.ModelProto
    feed: dict
    wanted: list
    rtol: float
    atol: float

    def check(self, model):
        run = session(model)
        feed = {each.name: self.feed[each.name] for each in run.get_inputs()}
        assert_same(run.run(None, feed), self.wanted, self.rtol, self.atol)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return numpy.asarray(value) if isinstance(value, numpy.generic) else value


def passed_by_runtime(case):
    """Returns the case in a form that ONNX Runtime passes, or None."""
    inputs, outputs = case.data_sets[0]
    feed = {each.name: as_array(value) for each, value in zip(case.model.graph.input, inputs, strict=False)}
    passed = Passed(case.model, feed, [as_array(value) for value in outputs], case.rtol, case.atol)
    try:
        passed.check(case.model)
    except Exception:
        return None
    return passed


def with_constants(passed, first):
    """Returns the model with its tensor inputs from `first` on as initializers."""
    model = onnx.ModelProto.FromString(passed.model.SerializeToString())
    for each in model.graph.input[first:]:
        if each.type.HasField("tensor_type") and model.ir_version >= 4:
            model.graph.initializer.append(onnx.numpy_helper.from_array(passed.feed[each.name], each.name))
            model.graph.input.remove(each)
    return model


def side_by_side(passed, count=3):
    """Returns a case that computes several copies of the model, in which all inputs but the first are constants."""
    single = with_constants(passed, 1)
    model = onnx.ModelProto.FromString(single.SerializeToString())
    model.graph.Clear()
    for i in range(count):
        model.graph.MergeFrom(onnx.compose.add_prefix_graph(single.graph, f"copy{i}_"))
    feed = {f"copy{i}_{name}": value for i in range(count) for name, value in passed.feed.items()}
    return Passed(model, feed, count * passed.wanted, passed.rtol, passed.atol)


def test_the_runtime_passes_most_cases():
    """Otherwise the test below would skip its way to success."""
    assert sum(passed_by_runtime(case) is not None for case in CASES[::10]) > len(CASES[::10]) / 2


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case, tmp_path):
    result = optimised(case.model, tmp_path, "--freeze")
    if not (passed := passed_by_runtime(case)):
        pytest.skip("ONNX Runtime does not pass it, so only the checker has judged the result")
    passed.check(result)
    # With constant inputs, weft computes the results itself. With constant shapes and axes, it maps most nodes.
    passed.check(optimised(with_constants(passed, 0), tmp_path, "--freeze"))
    passed.check(rewritten_from_calls(with_constants(passed, 1), tmp_path))
    if not any(attribute.HasField("g") for node in passed.model.graph.node for attribute in node.attribute):
        copies = side_by_side(passed)
        copies.check(optimised(copies.model, tmp_path, "--freeze", "--passes", EVERY_FUSION))
