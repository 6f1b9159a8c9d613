"""The tests against ONNX Runtime, which is the judge of what a model means when its optimisations are off."""

import os
import re
import subprocess
from pathlib import Path

import numpy
import onnx
import onnxruntime

WEFT = os.environ.get("WEFT", Path(__file__).resolve().parents[2] / "build/bin/weft")

# Named passes make every legal rewrite, whether or not it pays.
EVERY_FUSION = (
    "batch_linear_lhs,batch_linear,batch_linear_post_grad,batch_layernorm,batch_pointwise,batch_ops,split_cat,"
    "remove_reshape,constant_fold"
)

onnxruntime.set_default_logger_severity(4)


def weft(*arguments, status=0):
    """Runs the command, checks its exit status, and returns all that it prints."""
    done = subprocess.run([WEFT, *map(str, arguments)], capture_output=True, text=True, errors="replace", timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def optimised(model, folder, *flags):
    """Returns what `weft opt` makes of the model, which must pass ONNX's checker."""
    (folder / "in.onnx").write_bytes(model.SerializeToString())
    weft("opt", folder / "in.onnx", "-o", folder / "out.onnx", "--threads", 1, *flags)
    onnx.checker.check_model(result := onnx.load(folder / "out.onnx"))
    return result


def rewritten_from_calls(model, folder):
    """Returns the model with every mapped node written from its ATen calls, as if a rewrite had made those calls."""
    (folder / "in.onnx").write_bytes(model.SerializeToString())
    weft("opt", folder / "in.onnx", "-o", text := folder / "text.weft", "--passes", "remove_unused")
    text.write_text(re.sub(r'(?m)^(%.*) with \("weft\.onnx"=.*$', r"\1", text.read_text()))
    weft("opt", text, "-o", folder / "out.onnx", "--passes", "remove_unused")
    onnx.checker.check_model(result := onnx.load(folder / "out.onnx"))
    return result


def assert_same(got, wanted, rtol=1e-4, atol=1e-5):
    if isinstance(wanted, list):
        assert len(got) == len(wanted)
        for each, reference in zip(got, wanted, strict=True):
            assert_same(each, reference, rtol, atol)
    elif isinstance(wanted, numpy.ndarray | numpy.generic) and wanted.dtype.kind == "f":
        rtol = max(rtol, 2 * numpy.finfo(wanted.dtype).eps)
        numpy.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol, strict=True)
    else:
        numpy.testing.assert_equal(got, wanted)


def assert_same_results(result, model, *feeds):
    ours, judge = session(result), session(model)
    for feed in feeds:
        assert_same(ours.run(None, feed), judge.run(None, feed))
