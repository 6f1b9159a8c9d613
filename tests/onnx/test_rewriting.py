"""What `weft opt` makes of ONNX models, and what it keeps."""

from collections import Counter

import numpy
import onnx
import onnx.parser
import onnxruntime
import pytest
from conftest import EVERY_FUSION, assert_same, assert_same_results, optimised, rewritten_from_calls, session, weft
from safetensors.numpy import load_file, save_file

RANDOM = numpy.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(numpy.float32)


def model_of(text, opset=20, domains="", **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{domains}]> {text}')
    for name, value in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(numpy.asarray(value), name))
    return model


def ops(model):
    return Counter(node.op_type for node in model.graph.node)


def each(count, text):
    return "\n".join(text.replace("$", str(i)) for i in range(count))


def listed(count, text):
    return each(count, text).replace("\n", ", ")


def weights(count, name, *shape):
    return {f"{name}{i}": floats(*shape) for i in range(count)}


def towers(opset, count=16):
    """Small towers whose reshapes each take the batch size from a Shape chain, as TorchScript's exporter writes."""
    unsqueeze = "Unsqueeze<axes = [0]>(n$)" if opset < 13 else "Unsqueeze(n$, zeros)"
    tower = f"""
        part$ = Gather<axis = 1>(x, at$)
        hidden$ = MatMul(part$, w$)
        shape$ = Shape(hidden$)  n$ = Gather(shape$, zero)  rows$ = {unsqueeze}
        halves_shape$ = Concat<axis = 0>(rows$, two_by_four)
        halves$ = Reshape(hidden$, halves_shape$)
        second$ = MatMul(halves$, v$)
        y$ = Tanh(second$)"""
    text = f"""towers (float[batch, {count}, 8] x) => (float[batch, {2 * count}, 4] y) {{
        {each(count, tower)}
        y = Concat<axis = 1>({listed(count, "y$")}) }}"""
    places = {f"at{i}": i for i in range(count)}
    return model_of(
        text,
        opset,
        zero=0,
        zeros=[0],
        two_by_four=[2, 4],
        **places,
        **weights(count, "w", 8, 8),
        **weights(count, "v", 4, 4),
    )


@pytest.mark.parametrize("opset", [11, 12, 13, 14, 17, 18, 21, 23])
@pytest.mark.parametrize("flags", [("--freeze", "--verify"), ()])
def test_shape_chains_cut_no_chain_of_batched_ops(opset, flags, tmp_path):
    model = towers(opset)
    result = optimised(model, tmp_path, *flags, "--passes", EVERY_FUSION)
    assert (ops(result)["MatMul"], ops(result)["Tanh"]) == (2, 1)
    assert ops(result)["Split"] == 0
    assert_same_results(result, model, *({"x": floats(rows, 16, 8)} for rows in ([1, 5] if opset < 14 else [0, 1, 5])))
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert result.opset_import == model.opset_import
    if not flags:
        kept = {tensor.name: tensor for tensor in result.graph.initializer}
        assert all(kept[tensor.name] == tensor for tensor in model.graph.initializer if len(tensor.dims) == 2)


def test_the_target_batches_what_pays_at_the_served_sizes(tmp_path):
    (config := tmp_path / "config.json").write_text('{"served_sizes": {"batch": [2]}}')
    model = towers(20)
    result = optimised(model, tmp_path, "--freeze", "--config", config)
    assert ops(result)["MatMul"] == 2
    assert_same_results(result, model, {"x": floats(300, 16, 8)})


def test_the_target_keeps_large_weights_two_dimensional(tmp_path):
    """ONNX Runtime would pack a batch of weights again in every call."""
    text = f"""g ({listed(8, "float[2, 256] x$")}) => ({listed(8, "float[2, 256] y$")}) {{
      {each(8, "y$ = MatMul(x$, w$)")} }}"""
    model = model_of(text, **weights(8, "w", 256, 256))
    assert optimised(model, tmp_path, "--freeze") == model
    assert ops(optimised(model, tmp_path, "--freeze", "--target", "torch-cuda"))["MatMul"] == 1


@pytest.mark.parametrize(("opset", "dtype"), [(11, "int64"), (20, "int64"), (20, "int32")])
def test_tables_become_one_lookup_that_still_wraps_and_fails(opset, dtype, tmp_path):
    lookup = "ids$ = Gather<axis = 1>(ids, at$)  y$ = Gather(table$, ids$)"
    text = f"""g ({dtype}[2, 20] ids) => (float[2, 80] y) {{
      {each(20, lookup)} y = Concat<axis = 1>({listed(20, "y$")}) }}"""
    model = model_of(
        text, opset, **{f"at{i}": i for i in range(20)}, **{f"table{i}": floats(5 + i, 4) for i in range(20)}
    )
    result = optimised(model, tmp_path, "--freeze", "--verify")
    assert ops(result)["Gather"] == 1
    lengths = 5 + numpy.arange(20, dtype=dtype)
    assert_same_results(
        result, model, {"ids": numpy.stack([lengths - 1, -lengths])}, {"ids": numpy.full((2, 20), -1, dtype)}
    )
    for outside in (lengths[3], -lengths[3] - 1):
        ids = numpy.zeros((2, 20), dtype)
        ids[1, 3] = outside
        with pytest.raises(Exception, match="out of data bounds"):
            session(result).run(None, {"ids": ids})


def everything():
    """A model with most of what weft only carries."""
    model = model_of(
        """g (float[n, 4] x, bool flag, seq(float[4]) rows, float[4] bias)
          => (float[n, 4] y, float[4] total, float[4] first, string[1] text) {
          two = Constant<value_float = 2.0>()
          scaled = Mul(two, x)
          copy = Identity(scaled)
          shape = Shape(copy)
          fill = ConstantOfShape<value = float[1] {1.0}>(shape)
          chosen = If(flag) <then_branch = a () => (float[n, 4] r) { r = Add(copy, fill) },
                             else_branch = b () => (float[n, 4] r) { r = Sub(copy, bias) }>
          twice = own.Twice(chosen)
          y = com.microsoft.Gelu(twice)
          total = Loop(trips, flag, bias) <body = c (int64 i, bool go, float[4] sum) => (bool on, float[4] next) {
            on = Identity(go)  next = Add(sum, thin) }>
          first = SequenceAt(rows, zero)
          text = Identity(words)
        }
        <domain: "own", opset_import: ["": 20]> Twice (a) => (b) { b = Add(a, a) }""",
        domains=', "own": 1, "com.microsoft": 1',
        bias=floats(4),
        trips=3,
        zero=0,
        words=numpy.array(["weft"], object),
    )
    values = onnx.numpy_helper.from_array(floats(1), "thin")
    model.graph.sparse_initializer.append(
        onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(numpy.array([2])), [4])
    )
    onnx.helper.set_model_props(model, {"licence": "MIT"})
    # These fields are newer than the schema that weft may have been built with.
    for message in (model.graph, model.graph.node[1], model.graph.input[0], model.graph.initializer[0]):
        message.metadata_props.add(key="note", value="kept")
    return model


EVERYTHING_FEEDS = [{"x": floats(3, 4), "flag": numpy.array(flag), "rows": [floats(4)]} for flag in (True, False)]


def test_what_no_rewrite_touches_is_written_as_it_was_read(tmp_path):
    model = everything()
    assert optimised(model, tmp_path, "--passes", "remove_unused") == model
    weft("opt", tmp_path / "in.onnx", "-o", tmp_path / "text.weft", "--passes", "remove_unused")
    weft("opt", tmp_path / "text.weft", "-o", tmp_path / "back.onnx", "--passes", "remove_unused")
    assert onnx.load(tmp_path / "back.onnx") == model
    assert optimised(towers(11), tmp_path, "--passes", "remove_unused").graph.node == towers(11).graph.node


def test_subgraphs_capture_the_values_that_replace_theirs(tmp_path):
    model = everything()
    result = optimised(model, tmp_path, "--freeze")
    assert ops(result)["Identity"] == ops(model)["Identity"] - 1
    assert (result.functions, result.metadata_props) == (model.functions, model.metadata_props)
    assert_same_results(result, model, *EVERYTHING_FEEDS)


def test_an_edit_of_the_text_form_is_not_lost(tmp_path):
    model = model_of("g (float[3] x) => (float[3] y) { y = LeakyRelu<alpha = 0.5>(x) }")
    optimised(model, tmp_path)
    weft("opt", tmp_path / "in.onnx", "-o", text := tmp_path / "text.weft")
    text.write_text(text.read_text().replace("0.5", "0.25").replace("f32[3]", "f32[4]"))
    weft("opt", text, "-o", tmp_path / "edited.onnx")
    edited = session(tmp_path / "edited.onnx")
    assert edited.get_outputs()[0].shape == [4]
    assert edited.run(None, {"x": numpy.float32([-4, 0, 4, 8])})[0].tolist() == [-1, 0, 4, 8]


@pytest.mark.parametrize("declared", ["float[4, 4]", "float[4, k]"])
def test_an_initializer_that_is_an_input_stays_replaceable(declared, tmp_path):
    text = f"g (float[2, 4] x, {declared} w) => (float[2, ?] y) {{ h = MatMul(x, w)  y = Mul(h, scale) }}"
    model = model_of(text, w=floats(4, 4), scale=numpy.float32(3))
    assert_same_results(
        optimised(model, tmp_path, "--freeze"), model, {"x": floats(2, 4)}, {"x": floats(2, 4), "w": floats(4, 4)}
    )


def test_run_takes_a_new_value_for_such_an_initializer(tmp_path):
    model = model_of("g (float[2, 4] x, float[4, 4] w) => (float[2, 4] y) { y = MatMul(x, w) }", w=floats(4, 4))
    onnx.save(model, tmp_path / "m.onnx")
    for feed in ({"x": floats(2, 4)}, {"x": floats(2, 4), "w": floats(4, 4)}):
        save_file(feed, tmp_path / "in.safetensors")
        weft("run", tmp_path / "m.onnx", "--inputs", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors")
        assert_same(load_file(tmp_path / "out.safetensors")["output_0"], session(model).run(None, feed)[0])


def test_outputs_keep_their_names_when_they_become_one_tensor(tmp_path):
    text = """g (float[2, 4] x) => (float[2, 4] a, float[2, 4] b, float[2, 4] c, float[2, 4] x,
      float[4] d, float[2, 2] e, float[2, 2] f) {
      a = MatMul(x, v)  b = MatMul(x, v)  c = Identity(x)  d = Neg(w)
      unused, e = Split<axis = 1, num_outputs = 2>(a)  f, also_unused = Split<axis = 1, num_outputs = 2>(b) }"""
    model = model_of(text, v=floats(4, 4), w=floats(4))
    result = optimised(model, tmp_path, "--freeze", "--passes", "remove_duplicates,constant_fold")
    assert (ops(result)["MatMul"], ops(result)["Neg"]) == (1, 0)
    assert result.graph.output == model.graph.output
    assert_same_results(result, model, {"x": floats(2, 4)})


def test_a_tensor_is_not_computed_again_for_its_type(tmp_path):
    text = f"""g ({listed(6, "float[n, 4] x$")}, int64[2] i)
      => ({listed(6, "float[n, 4] y$")}, float[2] f, int64[2] s) {{
      {each(6, "h$ = MatMul(x$, w$)  y$ = Relu(h$)")}  f = CastLike(i, h0)  s = Shape(h1) }}"""
    model = model_of(text, **weights(6, "w", 4, 4))
    result = optimised(model, tmp_path, "--freeze", "--passes", EVERY_FUSION)
    assert ops(result)["MatMul"] == 1
    assert_same_results(result, model, weights(6, "x", 3, 4) | {"i": numpy.array([1, 2])})


def test_views_of_one_weight_store_it_once(tmp_path):
    text = """g (int64[3] ids) => (float[3, 500] y, float[500, 64] z) {
      rows = Gather(table, ids)  columns = Transpose(table)  y = MatMul(rows, columns)
      wide = Expand(row, sizes)  z = Mul(wide, scale) }"""
    model = model_of(text, table=floats(500, 64), row=floats(1, 64), sizes=[500, 64])
    model.graph.input.append(onnx.helper.make_tensor_value_info("scale", onnx.TensorProto.FLOAT, [500, 1]))
    result = optimised(model, tmp_path, "--freeze")
    assert result.ByteSize() < 1.02 * model.ByteSize()
    assert_same_results(result, model, {"ids": numpy.array([4, 499, 0]), "scale": floats(500, 1)})


def ops_after_fusing(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return ops(onnx.load(folder / "fused.onnx"))


@pytest.mark.parametrize(
    ("layer", "fused"),
    [
        (
            """q$ = QuantizeLinear(x$, scale, middle)  d$ = DequantizeLinear(q$, scale, middle)
            w$ = DequantizeLinear(bytes, scale, zero)  h$ = MatMul(d$, w$)
            r$ = QuantizeLinear(h$, scale, middle)  y$ = DequantizeLinear(r$, scale, middle)""",
            "QLinearMatMul",
        ),
        (
            """q$, s$, z$ = DynamicQuantizeLinear(x$)  h$ = MatMulInteger(q$, bytes, z$, zero)
            f$ = Cast<to = 1>(h$)  both$ = Mul(s$, scale)  g$ = Mul(f$, both$)  y$ = Add(g$, bias)""",
            "DynamicQuantizeMatMul",
        ),
    ],
)
def test_quantised_layers_stay_where_the_runtime_finds_them(layer, fused, tmp_path):
    text = f"""g ({listed(8, "float[2, 8] x$")}) => ({listed(8, "float[2, 8] y$")}) {{ {each(8, layer)} }}"""
    stored = RANDOM.integers(0, 50, (8, 8), numpy.uint8)
    model = model_of(
        text, scale=numpy.float32(0.05), middle=numpy.uint8(128), zero=numpy.uint8(0), bytes=stored, bias=floats(8)
    )
    result = optimised(model, tmp_path, "--freeze", "--passes", EVERY_FUSION)
    assert result.graph.node == model.graph.node
    assert ops_after_fusing(result, tmp_path)[fused] == 8


@pytest.mark.parametrize(
    ("layer", "fused"),
    [
        ("a$ = Div(x$, root)  b$ = Erf(a$)  c$ = Add(b$, one)  d$ = Mul(x$, c$)  y$ = Mul(d$, half)", "Gelu"),
        ("a$ = Sigmoid(x$)  y$ = Mul(x$, a$)", "QuickGelu"),
        (
            """m$ = ReduceMean<axes = [-1]>(x$)  c$ = Sub(x$, m$)  p$ = Pow(c$, two)  v$ = ReduceMean<axes = [-1]>(p$)
            e$ = Add(v$, half)  s$ = Sqrt(e$)  n$ = Div(c$, s$)  g$ = Mul(n$, w$)  y$ = Add(g$, w$)""",
            "LayerNormalization",
        ),
        (
            """p$ = Pow(x$, two)  v$ = ReduceMean<axes = [-1]>(p$)  e$ = Add(v$, half)  s$ = Sqrt(e$)
            n$ = Div(x$, s$)  y$ = Mul(w$, n$)""",
            "SimplifiedLayerNormalization",
        ),
    ],
)
def test_a_spelled_out_layer_is_batched_whole_and_can_be_fused_again(layer, fused, tmp_path):
    text = f"""g ({listed(6, "float[2, 8] x$")}) => ({listed(6, "float[2, 8] y$")}) {{ {each(6, layer)} }}"""
    numbers = {name: numpy.float32(value) for name, value in {"root": 2**0.5, "one": 1, "half": 0.5, "two": 2}.items()}
    model = model_of(text, 13, **numbers, **weights(6, "w", 8))
    assert optimised(model, tmp_path, "--passes", "remove_unused").graph.node == model.graph.node
    result = optimised(model, tmp_path, "--freeze", "--passes", EVERY_FUSION)
    assert ops_after_fusing(result, tmp_path)[fused] == 1
    assert_same_results(result, model, weights(6, "x", 2, 8))


def test_sizes_that_are_left_from_a_static_model_are_not_believed(tmp_path):
    text = """g (float[batch, 4] x) => (float[?] y) { h = com.microsoft.Gelu(x)  count = Size(h)
      flat_shape = Unsqueeze(count, zeros)  flat = Reshape(h, flat_shape)  y = Relu(flat) }"""
    model = model_of(text, domains=', "com.microsoft": 1', zeros=[0])
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("h", onnx.TensorProto.FLOAT, [1, 4]))
    result = rewritten_from_calls(model, tmp_path)
    del result.graph.value_info[:], model.graph.value_info[:]
    assert_same_results(result, model, {"x": floats(3, 4)})


def test_every_command_takes_a_model_that_slices_a_table_of_positions(tmp_path):
    text = """g (float[batch, length, 4] x) => (float[batch, length, 4] y) {
      length = Shape<start = 1, end = 2>(x)  positions = Slice(table, zeros, length)  y = Add(x, positions) }"""
    model = model_of(text, table=floats(16, 4), zeros=[0])
    onnx.save(model, path := tmp_path / "m.onnx")
    assert "symbol length in [0, 16]" in weft("show", path)
    save_file(feed := {"x": floats(2, 5, 4)}, tmp_path / "in.safetensors")
    weft("run", path, "--inputs", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors")
    assert_same(load_file(tmp_path / "out.safetensors")["output_0"], session(model).run(None, feed)[0])
    assert "median" in weft("bench", path, "--seconds", 0.01)


@pytest.mark.parametrize("opset", [10, 1000])
def test_an_opset_that_is_not_served_is_only_carried(opset, tmp_path):
    model = model_of("g (float[2, 3] x) => (float[2, 3] y) { a = Identity(x)  y = Softmax(a) }", opset)
    onnx.save(model, path := tmp_path / "m.onnx")
    assert f"opset {opset}" in weft("opt", path, "-o", path, "--freeze")
    assert onnx.load(path) == model


def test_nodes_out_of_order_are_sorted(tmp_path):
    model = towers(20, 2)
    nodes = list(model.graph.node)
    shuffled = onnx.ModelProto.FromString(model.SerializeToString())
    del shuffled.graph.node[:]
    shuffled.graph.node.extend(reversed(nodes))
    assert_same_results(optimised(shuffled, tmp_path, "--freeze"), model, {"x": floats(3, 2, 8)})


@pytest.mark.parametrize(
    ("before", "hidden", "after"),
    [("y = Identity(x)", "x", "o = Relu(x)"), ("y = MatMul(x, w)", "o", "o = MatMul(x, w)")],
)
def test_a_subgraph_that_hides_a_name_still_reads_the_outer_value(before, hidden, after, tmp_path):
    text = f"""g (float[2] x, float[2] start) => (float[2] z, float[2] o) {{ {before}
      z = Loop(trips, , start) <body = b (int64 i, bool go, float[2] {hidden}) => (bool on, float[2] next) {{
        on = Identity(go)  next = Add({hidden}, y) }}>  {after} }}"""
    model = model_of(text, trips=2, w=floats(2, 2))
    result = optimised(model, tmp_path)
    assert result.graph.node != model.graph.node
    assert_same_results(result, model, {"x": floats(2), "start": floats(2)})


@pytest.mark.parametrize("opset", [11, 13, 14])
def test_a_batched_model_takes_an_empty_input(opset, tmp_path):
    text = f"""g ({listed(5, "float[n, m, 4] x$")}) => ({listed(5, "float[n, m, 4] y$")}) {{
      {each(5, "y$ = MatMul(x$, w$)")} }}"""
    model = model_of(text, opset, **weights(5, "w", 4, 4))
    result = optimised(model, tmp_path, "--freeze", "--passes", EVERY_FUSION)
    assert ops(result)["MatMul"] == 1
    assert_same_results(result, model, *(weights(5, "x", n, m, 4) for n, m in [(2, 0), (0, 3), (2, 3)]))


def test_a_size_of_zero_still_copies_a_size(tmp_path):
    text = """g (float[4, 6] x, float[n] other) => (float[?, ?] y) {
      n = Shape(other)  shape = Concat<axis = 0>(n, rest)  r = Reshape(x, shape)  y = Relu(r) }"""
    model = model_of(text, rest=[-1])
    assert_same_results(
        rewritten_from_calls(model, tmp_path), model, *({"x": floats(4, 6), "other": floats(n)} for n in (0, 3))
    )


def test_a_new_constant_is_an_input_in_an_old_version_of_the_ir(tmp_path):
    model = model_of(
        "g (float[2] x) => (float[2] y) { c = Constant<value = float[2] {1, 2}>()  d = Neg(c)  y = Add(x, d) }", 11
    )
    model.ir_version = 3
    result = optimised(model, tmp_path, "--freeze")
    assert (result.ir_version, ops(result)["Neg"]) == (3, 0)
    assert_same_results(result, model, {"x": floats(2)})


def test_every_op_is_carried_on_a_tensor_of_unknown_rank(tmp_path):
    names = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""} - {"Constant"}
    model = model_of("g (float[2] x) => (float[2] u) { u = own.Unknown(x) }", domains=', "own": 1', one=1, ones=[1])
    for name in sorted(names):
        for inputs in (["u"], ["u", "one"], ["u", "ones"], ["u", "ones", "ones"], ["x", "u"], ["ones", "u", "u"]):
            model.graph.node.append(onnx.helper.make_node(name, inputs, [f"y{len(model.graph.node)}"]))
    onnx.save(model, tmp_path / "m.onnx")
    assert "unknown" in weft("show", tmp_path / "m.onnx")


def test_an_old_softmax_is_batched_with_its_members_last(tmp_path):
    text = f"""g (float[2, n, 5] x) => ({listed(5, "float[2, n] y$")}) {{
      {each(5, "part$ = Gather<axis = 2>(x, at$)  y$ = Softmax(part$)")} }}"""
    model = model_of(text, 11, **{f"at{i}": i for i in range(5)})
    result = optimised(model, tmp_path, "--passes", EVERY_FUSION)
    assert ops(result)["Softmax"] == 1
    assert_same_results(result, model, {"x": floats(2, 3, 5)})
