"""Models whose weights are in other files."""

import shutil

import numpy
import onnx
import pytest
from conftest import assert_same, session, weft

X = {"x": numpy.ones((2, 64), numpy.float32)}


@pytest.fixture
def saved(tmp_path):
    """A model with a weight at the top and another in a subgraph, both in `weights.bin`."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20]>
        g (float[2, 64] x) => (float[2, 64] y) <bool flag = {1}, float half = {0.5}> {
          a = MatMul(x, w)  b = Mul(a, half)
          y = If(flag) <then_branch = t () => (float[2, 64] r) { r = MatMul(b, inner) },
                        else_branch = e () => (float[2, 64] r) { r = Identity(b) }> }""")
    random = numpy.random.default_rng(0)
    for graph, name in (model.graph, "w"), (model.graph.node[2].attribute[0].g, "inner"):
        graph.initializer.append(onnx.numpy_helper.from_array(random.random((64, 64), numpy.float32), name))
    (tmp_path / "model").mkdir()
    onnx.save(model, path := tmp_path / "model/m.onnx", save_as_external_data=True, location="weights.bin")
    return path


def with_location(path, location):
    model = onnx.load(path, load_external_data=False)
    next(entry for entry in model.graph.initializer[-1].external_data if entry.key == "location").value = str(location)
    path.write_bytes(model.SerializeToString())
    return path


def test_the_result_has_external_data_of_its_own(saved, tmp_path):
    wanted = session(saved).run(None, X)
    # The later runs replace both files, and the last reads them too.
    for source in (saved, saved, tmp_path / "out.onnx"):
        weft("opt", source, "-o", tmp_path / "out.onnx", "--freeze")
    shutil.rmtree(saved.parent)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["out.onnx", "out.onnx.data"]
    assert (tmp_path / "out.onnx").stat().st_size < 2000
    onnx.checker.check_model(tmp_path / "out.onnx")
    assert_same(session(tmp_path / "out.onnx").run(None, X), wanted)


def test_the_data_of_the_input_is_never_overwritten(saved, tmp_path):
    weft("opt", saved, "-o", tmp_path / "out.onnx")
    (tmp_path / "out.onnx").rename(renamed := tmp_path / "renamed.onnx")
    before = (tmp_path / "out.onnx.data").read_bytes()
    assert "would destroy" in weft("opt", renamed, "-o", tmp_path / "out.onnx", "--freeze", status=1)
    assert "would destroy" in weft("run", renamed, "-o", tmp_path / "out.onnx.data", status=1)
    assert (tmp_path / "out.onnx.data").read_bytes() == before


def test_data_outside_the_folder_is_refused(saved, tmp_path):
    shutil.copy(saved.with_name("weights.bin"), outside := tmp_path / "outside.bin")
    saved.with_name("link.bin").symlink_to(outside)
    saved.with_name("up").symlink_to(tmp_path)
    for location in (outside, "../outside.bin", "up/../../outside.bin", "link.bin", "up/outside.bin"):
        assert "outside the model's folder" in weft("show", with_location(saved, location), status=1)


def test_a_model_and_its_data_may_both_be_links_into_one_folder(saved, tmp_path):
    """Hugging Face's cache is laid out so."""
    (snapshot := tmp_path / "snapshot").mkdir()
    for name, blob in ("m.onnx", "blob1"), ("weights.bin", "blob2"):
        (snapshot / name).symlink_to(saved.with_name(name).rename(saved.with_name(blob)))
    weft("opt", snapshot / "m.onnx", "-o", tmp_path / "out.onnx")


def test_data_that_is_missing_or_short_is_named(saved):
    data = saved.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:-1])
    assert "cut short" in weft("show", saved, status=1)
    data.unlink()
    assert '"weights.bin", which cannot be read' in weft("show", saved, status=1)


def test_a_weight_of_over_2_gib(tmp_path):
    rows = (1 << 21) + 5
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20]>
        g (int64[1] ids) => (float[1, 256] y) { y = Gather(table, ids) }""")
    table = model.graph.initializer.add(name="table", data_type=onnx.TensorProto.FLOAT, dims=[rows, 256])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    last = numpy.arange(256, dtype=numpy.float32)
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek((rows - 1) * last.nbytes)
        file.write(last.tobytes())
    try:
        weft("opt", tmp_path / "m.onnx", "-o", tmp_path / "out.onnx", "--freeze")
        assert_same(session(tmp_path / "out.onnx").run(None, {"ids": numpy.array([rows - 1])})[0], last[None])
    finally:
        (tmp_path / "out.onnx.data").unlink(missing_ok=True)
