"""Each node test of the onnx package that ONNX Runtime passes must pass again after weft."""

import copy
import os
import warnings
from dataclasses import dataclass, replace

import numpy
import onnx
import pytest
from conftest import EVERY_FUSION, assert_same, optimised, rewritten_from_calls, session
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Some cases overflow on purpose.
    SHIPPED = collect_testcases(None)


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feed: dict
    wanted: list
    rtol: float
    atol: float

    def check(self, model):
        run = session(model)
        feed = {each.name: self.feed[each.name] for each in run.get_inputs()}
        assert_same(run.run(None, feed), self.wanted, self.rtol, self.atol)

    def is_passed_by_runtime(self):
        try:
            self.check(self.model)
        except Exception:
            return False
        return True


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return numpy.asarray(value) if isinstance(value, numpy.generic) else value


def case_of(shipped):
    inputs, outputs = shipped.data_sets[0]
    feed = {each.name: as_array(value) for each, value in zip(shipped.model.graph.input, inputs, strict=False)}
    return Case(shipped.model, feed, [as_array(value) for value in outputs], shipped.rtol, shipped.atol)


def with_constants(case, first):
    """Returns the case with its tensor inputs from `first` on as initializers."""
    model = copy.deepcopy(case.model)
    for each in model.graph.input[first:]:
        if each.type.HasField("tensor_type") and model.ir_version >= 4:
            model.graph.initializer.append(onnx.numpy_helper.from_array(case.feed[each.name], each.name))
            model.graph.input.remove(each)
    return replace(case, model=model)


def side_by_side(case, count=5):
    """Returns a case that computes several copies of the model. The named fusions need five members."""
    model = copy.deepcopy(case.model)
    model.graph.Clear()
    for i in range(count):
        model.graph.MergeFrom(onnx.compose.add_prefix_graph(case.model.graph, f"copy{i}_"))
    feed = {f"copy{i}_{name}": value for i in range(count) for name, value in case.feed.items()}
    return replace(case, model=model, feed=feed, wanted=count * case.wanted)


def test_the_runtime_passes_most_cases():
    """Otherwise the test below would skip its way to success."""
    assert sum(case_of(each).is_passed_by_runtime() for each in SHIPPED[::10]) > len(SHIPPED[::10]) / 2


@pytest.mark.parametrize("shipped", SHIPPED, ids=lambda shipped: shipped.name)
def test_node_case(shipped, tmp_path):
    case = case_of(shipped)
    result = optimised(case.model, tmp_path, "--freeze")
    if not case.is_passed_by_runtime():
        pytest.skip("ONNX Runtime does not pass it, so only the checker has judged the result")
    case.check(result)


def needs_more_than_its_dtype(case):
    """ONNX Runtime computes a chain of f16 nodes in f32. A fold rounds after each node, as ONNX's reference does."""
    if len(case.model.graph.node) == 1 or all(getattr(x, "dtype", None) != numpy.float16 for x in case.wanted):
        return False
    try:
        assert_same(ReferenceEvaluator(case.model).run(None, case.feed), case.wanted, case.rtol, case.atol)
    except AssertionError:
        return True
    return False


@pytest.mark.parametrize("shipped", SHIPPED[:: int(os.environ.get("WEFT_STRIDE", 4))], ids=lambda shipped: shipped.name)
def test_node_case_with_constants(shipped, tmp_path):
    # With constant shapes and axes, weft maps most nodes.
    if (
        not (case := case_of(shipped)).is_passed_by_runtime()
        or not (mapped := with_constants(case, 1)).is_passed_by_runtime()
    ):
        pytest.skip("ONNX Runtime does not pass it")
    mapped.check(rewritten_from_calls(mapped.model, tmp_path))
    if not any(attribute.HasField("g") for node in mapped.model.graph.node for attribute in node.attribute):
        copies = side_by_side(mapped)
        copies.check(optimised(copies.model, tmp_path, "--freeze", "--passes", EVERY_FUSION))
    # With nothing but constants, weft computes the results itself.
    if (folded := with_constants(case, 0)).is_passed_by_runtime() and not needs_more_than_its_dtype(case):
        folded.check(optimised(folded.model, tmp_path, "--freeze"))
