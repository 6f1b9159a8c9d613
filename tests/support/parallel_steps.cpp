#include "support/parallel_steps.hpp"

#include <numeric>

#include "support/support.hpp"

namespace weft::test {
namespace step_table {
namespace {

using Member = StageMember;
using Form = OperandForm;
using Ints = std::vector<std::int64_t>;
using Arguments = std::function<CallArgs(Member&)>;
using enum OperandForm::Shape;

constexpr auto any_dtype = Form::Elements::any;
constexpr Form any_floats{}, any_tensor{any, 0, 4, any_dtype}, any_array{any, 1, 4, any_dtype};
constexpr Form full_floats{regular}, full_array{regular, 1, 4, any_dtype}, features{regular, 1, 4};

class Table {
 public:
  void begin_family(std::string name) { family_ = std::move(name); }

  /// Adds a step for each op in `names`, which are separated by spaces and leave out "aten.".
  void add(std::string_view names, Form form, const Arguments& arguments, const ParallelStep& extra = {}) {
    for (std::size_t start = 0, end = 0; start < names.size(); start = end + 1) {
      end = std::min(names.find(' ', start), names.size());
      const std::string_view name = names.substr(start, end - start);
      steps_.push_back({fmt::format("{}{}", name.starts_with("prims.") ? "" : "aten.", name), extra.variant, form,
                        arguments, family_, extra.has_by_products, extra.needs_freezing});
    }
  }

  std::vector<ParallelStep> finish() && { return std::move(steps_); }

 private:
  std::string family_;
  std::vector<ParallelStep> steps_;
};

ParallelStep variant(std::string name) {
  ParallelStep step;
  step.variant = std::move(name);
  return step;
}

ParallelStep with_by_products() {
  ParallelStep step;
  step.has_by_products = true;
  return step;
}

// Drawing attributes

/// Drops the named arguments that the op has no parameter for, so that overloads can share a step.
CallArgs accepted(const Member& m, CallArgs args) {
  std::erase_if(args, [&](const CallArg& arg) { return !arg.name.empty() && !m.op.param_index(arg.name); });
  return args;
}

CallArgs only_x(Member& m) { return {m.x}; }

std::int64_t extent(const Member& m, std::int64_t dim) { return m.x.rank() == 0 ? 1 : m.x.size(dim).constant(); }

/// Returns a dimension from `first` on, which is counted from either end.
std::int64_t some_dim(Member& m, std::int64_t first = 0) {
  const std::int64_t rank = std::max<std::int64_t>(m.x.rank(), 1), dim = m.between(first, rank - 1);
  return m.flag() ? dim : dim - rank;
}

std::int64_t constant_dim(Member& m) { return some_dim(m, m.x.rank() > 0 && !m.x.size(0).is_constant() ? 1 : 0); }

Ints shuffled_dims(Member& m) {
  Ints dims(m.x.rank());
  std::iota(dims.begin(), dims.end(), 0);
  for (std::size_t i = dims.size(); i > 1; --i) std::swap(dims[i - 1], dims[m.dice.below(i)]);
  return dims;
}

/// The list is sometimes empty, which to most reductions means every dimension.
Ints some_dims(Member& m) {
  Ints dims = shuffled_dims(m);
  dims.resize(m.dice.percent(10) || dims.empty() ? 0 : 1 + m.dice.below(dims.size()));
  return dims;
}

Ints numbers(Member& m, std::int64_t count, std::int64_t low, std::int64_t high) {
  Ints drawn(count);
  for (std::int64_t& number : drawn) number = m.between(low, high);
  return drawn;
}

Sizes sizes_of(const Ints& numbers) { return {numbers.begin(), numbers.end()}; }

Sizes leading(const Member& m, std::int64_t dropped) { return {m.x.sizes().begin(), m.x.sizes().end() - dropped}; }

Sizes followed_by(Sizes sizes, const Sizes& more) {
  sizes.insert(sizes.end(), more.begin(), more.end());
  return sizes;
}

/// Returns a shape that broadcasts to `sizes`.
Sizes narrower(Member& m, Sizes sizes) {
  if (m.flag()) return sizes;
  sizes.erase(sizes.begin(), sizes.begin() + m.dice.below(sizes.size() + 1));
  for (Size& size : sizes) size = m.dice.percent(25) ? 1 : size;
  return sizes;
}

// Pointwise ops

bool is_among(const std::string& name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// Moves the main operand into the op's domain, since results that are all NaN would prove nothing.
Value in_domain(Member& m) {
  const std::string name = m.op.short_name();
  if (name == "acosh") return m.b.add(m.b("aten.sigmoid", {m.x}), 1);
  const bool is_partial =
      is_among(name, {"acos", "asin", "atanh", "log", "log10", "log1p", "log2", "pow", "rsqrt", "sqrt"});
  return is_partial ? m.b("aten.sigmoid", {m.x}) : m.x;
}

Arg pointwise_number(Member& m, const std::string& param) {
  if (m.op.short_name().starts_with("bitwise")) return m.dtype() == DType::boolean ? Arg(true) : Arg(3);
  if (!is_floating(m.dtype())) return 2;
  if (param.starts_with("min")) return -0.25;
  return param.starts_with("max") || m.flag() ? Arg(0.5) : Arg(2);
}

Value pointwise_operand(Member& m, bool mixes_dtypes) {
  const DType dtype =
      mixes_dtypes && m.dice.percent(20) ? m.dice.pick({DType::f32, DType::f64, DType::i32}) : m.dtype();
  const auto use = m.flag() && is_floating(dtype) ? OperandNeed::Use::weight : OperandNeed::Use::data;
  const Sizes sizes = m.dice.percent(10) ? followed_by({2}, m.x.sizes()) : narrower(m, m.x.sizes());
  return m.operand({use, dtype, sizes});
}

/// Reads the op's schema, so that every pointwise op is drawn without being listed.
CallArgs pointwise_arguments(Member& m, bool mixes_dtypes) {
  CallArgs args;
  bool has_x = false;
  for (const Param& param : m.op.params) {
    const bool is_tensor = param.kind == Param::Kind::tensor;
    if (param.name == "condition") {
      args.emplace_back(param.name, m.mask(narrower(m, m.x.sizes())));
    } else if (is_tensor || (param.kind == Param::Kind::operand && (!has_x || m.dice.percent(80)))) {
      args.emplace_back(param.name, std::exchange(has_x, true) ? pointwise_operand(m, mixes_dtypes) : in_domain(m));
    } else if (param.name == "rounding_mode") {
      args.emplace_back(param.name, m.dice.pick<Arg>({"floor", "trunc", Arg()}));
    } else if (param.name == "approximate") {
      args.emplace_back(param.name, m.dice.pick({"none", "tanh"}));
    } else if (!param.fallback || m.dice.percent(param.optional ? 80 : 40)) {
      args.emplace_back(param.name, pointwise_number(m, param.name));
    }
  }
  return args;
}

void add_pointwise(Table& table) {
  table.begin_family("pointwise");
  for (const std::string_view name : context().op_names()) {
    const OpDef& op = *context().find_op(name);
    if (op.name != name || !name.starts_with("aten.") || op.family != OpFamily::pointwise || op.ordered) continue;
    if (std::ranges::any_of(op.params, &Param::written)) continue;
    const std::string base = op.short_name();
    const bool takes_any = base.starts_with("logical") || is_among(base, {"add", "mul", "maximum", "minimum", "where",
                                                                          "eq", "ne", "lt", "le", "gt", "ge"});
    const auto elements = base.starts_with("bitwise") ? Form::Elements::integers : Form::Elements::floats;
    table.add(name.substr(5), {any, 0, 4, takes_any ? any_dtype : elements},
              [=](Member& m) { return pointwise_arguments(m, takes_any); });
  }

  table.begin_family("arithmetic");
  table.add(
      "add.Tensor sub.Tensor mul.Tensor", any_floats,
      [](Member& m) { return CallArgs{pointwise_operand(m, true), m.x}; }, variant("from the left"));
  table.add("relu tanh sigmoid", features, only_x, variant("as an activation"));

  table.begin_family("gates");
  table.add("log_sigmoid", any_floats, only_x);
  table.add("masked_fill.Scalar", any_tensor,
            [](Member& m) { return CallArgs{m.x, m.mask(narrower(m, m.x.sizes())), 1}; });
  table.add("masked_fill.Tensor", any_floats, [](Member& m) {
    return CallArgs{m.x, m.mask(narrower(m, m.x.sizes())),
                    m.operand({.dtype = m.dtype(), .is_shared = m.dice.percent(80)})};
  });
  table.add("glu", features, [](Member& m) {
    const std::int64_t dim = constant_dim(m);
    return CallArgs{extent(m, dim) % 2 == 0 ? m.x : m.b.cat({m.x, m.data(m.x.sizes())}, dim), dim};
  });
  table.add("prelu", full_floats,
            [](Member& m) { return CallArgs{m.x, m.weight({m.x.rank() > 1 && m.flag() ? m.x.size(1) : 1})}; });

  table.begin_family("casts");
  // A float is not cast to an integer that may be unable to hold it, where the result would be undefined.
  const auto other_dtype = [](Member& m) {
    if (m.dice.percent(15) && m.dtype() != DType::boolean) return DType::boolean;
    if (!is_floating(m.dtype()) && m.dtype() != DType::i32 && m.flag()) return DType::i32;
    return m.dtype() == DType::f64 ? DType::f32 : DType::f64;
  };
  table.add("to.dtype to.dtype_layout to.device _to_copy prims.convert_element_type", any_tensor, [=](Member& m) {
    CallArgs args{m.x, {"dtype", other_dtype(m)}};
    if (m.op.name == "aten.to.device") args.emplace_back("device", Device{});
    return args;
  });
  table.add("type_as", any_tensor,
            [=](Member& m) { return CallArgs{m.x, m.operand({OperandNeed::Use::data, other_dtype(m), {2}})}; });
}

// Views

/// Returns another shape with as many elements, in which -1 stands for a symbolic size.
Ints reshaped(Member& m) {
  const bool is_symbolic = !m.x.meta().numel().is_constant();
  std::int64_t rest = 1;
  for (const Size size : m.x.sizes()) rest *= size.is_constant() ? size.constant() : 1;
  Ints sizes(is_symbolic ? 1 : 0, -1);
  for (std::int64_t more = m.between(0, 2); more > 0; --more) {
    sizes.push_back(std::gcd(rest, m.between(1, 4)));
    rest /= sizes.back();
  }
  if (rest > 1 || m.flag()) sizes.push_back(!is_symbolic && m.flag() ? -1 : rest);
  return sizes;
}

/// Inference has to accept a view of a tensor whose strides are unknown or symbolic, but such a view may fail when it
/// runs.
Value with_known_strides(Member& m) {
  const TensorMeta& meta = m.x.meta();
  return is_contiguous(meta) || (meta.layout && is_static(meta)) ? m.x : m.b.contiguous_copy(m.x);
}

void add_views(Table& table) {
  constexpr Form full_tensor{regular, 0, 4, any_dtype}, fixed_tensor{fixed, 0, 4, any_dtype};
  table.begin_family("reshapes");
  table.add("reshape view _unsafe_view", full_tensor,
            [](Member& m) { return CallArgs{with_known_strides(m), reshaped(m)}; });
  table.add(
      "reshape view", {any, 1, 3, any_dtype},
      [](Member& m) {
        Arg::List sizes = m.b.sizes(m.x);
        sizes.insert(sizes.begin() + m.between(0, m.x.rank()), 1);
        return CallArgs{m.x, sizes};
      },
      variant("to computed sizes"));
  table.add("reshape_as view_as", fixed_tensor,
            [](Member& m) { return CallArgs{with_known_strides(m), m.data({1, m.x.meta().numel()})}; });
  table.add("flatten.using_ints", any_tensor, [](Member& m) {
    const std::int64_t first = m.dice.below(m.x.rank());
    return CallArgs{m.x, first, some_dim(m, first)};
  });
  table.add("unflatten.int", full_array, [](Member& m) {
    const std::int64_t dim = constant_dim(m);
    return CallArgs{m.x, dim, Ints{std::gcd(extent(m, dim), 2), -1}};
  });
  table.add("unsqueeze", any_tensor, [](Member& m) { return CallArgs{m.x, m.between(-m.x.rank() - 1, m.x.rank())}; });
  table.add("squeeze squeeze.dim squeeze.dims", any_tensor, [](Member& m) {
    const std::int64_t dim = m.between(0, m.x.rank());
    const Value x = m.dice.percent(70) ? m.b.unsqueeze(m.x, dim) : m.x;
    return accepted(m, {x, {"dim", m.op.name.ends_with("dims") ? Arg(Ints{dim}) : Arg(dim)}});
  });

  table.begin_family("other views");
  table.add("permute", any_tensor, [](Member& m) { return CallArgs{m.x, shuffled_dims(m)}; });
  table.add("transpose.int", any_tensor, [](Member& m) { return CallArgs{m.x, some_dim(m), some_dim(m)}; });
  table.add("movedim.int moveaxis.int", any_array, [](Member& m) { return CallArgs{m.x, some_dim(m), some_dim(m)}; });
  table.add("movedim.intlist moveaxis.intlist", any_array, [](Member& m) {
    Ints sources = some_dims(m), destinations = shuffled_dims(m);
    destinations.resize(sources.size());
    return CallArgs{m.x, sources, destinations};
  });
  table.add("diagonal", {regular, 2, 4, any_dtype}, [](Member& m) {
    const Ints dims = shuffled_dims(m);
    return CallArgs{m.x, m.between(-1, 1), dims[0], dims[1] - (m.flag() ? m.x.rank() : 0)};
  });
  table.add("t numpy_T", {any, 0, 2, any_dtype}, only_x);
  table.add("mT", {any, 2, 4, any_dtype}, only_x);
  table.add("expand", {any, 0, 3, any_dtype}, [](Member& m) {
    Ints sizes = numbers(m, m.between(0, 1), 1, 3);
    for (const Size size : m.x.sizes()) sizes.push_back(size == 1 ? m.between(1, 3) : -1);
    return CallArgs{m.x, sizes};
  });
  table.add("expand_as", {any, 0, 3, any_dtype},
            [](Member& m) { return CallArgs{m.x, m.data(followed_by({2}, m.x.sizes()))}; });
  table.add("detach alias", any_tensor, only_x);
  table.add("clone", any_tensor, [](Member& m) {
    return CallArgs{m.x, m.dice.pick<Arg>({Arg(), MemoryFormat::contiguous, MemoryFormat::preserve})};
  });
  table.add("contiguous", any_tensor,
            [](Member& m) { return CallArgs{m.flag() ? m.b.permute(m.x, shuffled_dims(m)) : m.x}; });
  table.add(
      "clone contiguous", {regular, 4, 4}, [](Member& m) { return CallArgs{m.x, MemoryFormat::channels_last}; },
      variant("to channels-last"));

  table.begin_family("pieces");
  table.add("select.int", full_array, [](Member& m) {
    const std::int64_t dim = constant_dim(m);
    return CallArgs{m.x, dim, m.between(-extent(m, dim), extent(m, dim) - 1)};
  });
  table.add("slice.Tensor", any_array, [](Member& m) {
    return CallArgs{m.x, some_dim(m), m.dice.pick<Arg>({Arg(), 0, 1, -2}), m.dice.pick<Arg>({Arg(), 2, -1, INT64_MAX}),
                    m.between(1, 2)};
  });
  table.add("narrow", full_array, [](Member& m) {
    const std::int64_t dim = constant_dim(m), start = m.dice.below(extent(m, dim));
    return CallArgs{m.x, dim, start, m.between(1, extent(m, dim) - start)};
  });
  table.add("split.Tensor chunk", full_array,
            [](Member& m) { return CallArgs{m.x, m.between(2, 3), constant_dim(m)}; });
  table.add("split_with_sizes", full_array, [](Member& m) {
    const std::int64_t dim = constant_dim(m), first = m.between(1, extent(m, dim));
    return CallArgs{m.x, Ints{first, extent(m, dim) - first}, dim};
  });
  table.add("unbind.int", full_array, [](Member& m) { return CallArgs{m.x, constant_dim(m)}; });

  table.begin_family("joins");
  table.add("cat", any_array, [](Member& m) {
    const std::int64_t dim = m.dice.below(m.x.rank());
    Values parts{m.x};
    for (std::int64_t more = m.between(1, 2); more > 0; --more) {
      Sizes sizes = m.x.sizes();
      sizes[dim] = m.between(1, 3);
      parts.insert(m.flag() ? parts.begin() : parts.end(), m.data(sizes));
    }
    return CallArgs{parts, dim};
  });
  table.add("stack", {any, 0, 3, any_dtype}, [](Member& m) {
    return CallArgs{Values{m.x, m.data(m.x.sizes())}, m.between(-m.x.rank() - 1, m.x.rank())};
  });
}

// Reductions, and other ops along dimensions

CallArgs reduction_arguments(Member& m) {
  const std::optional<std::size_t> at = m.op.param_index("dim");
  const Param param = at ? m.op.params[*at] : Param{};
  const Arg dim = param.optional && m.dice.percent(20) ? Arg() : param.list ? Arg(some_dims(m)) : Arg(some_dim(m));
  // The unbiased variance of one element is NaN.
  const auto is_several = [](Size size) { return surely(less(1, size)); };
  const bool unbiased = m.x.rank() > 0 && std::ranges::all_of(m.x.sizes(), is_several) && m.flag();
  return accepted(m, {m.x,
                      {"dim", dim},
                      {"keepdim", m.flag()},
                      {"unbiased", unbiased},
                      {"correction", unbiased ? 1 : 0},
                      {"ord", m.dice.pick({1.0, 2.0, 3.0, std::numeric_limits<double>::infinity()})},
                      {"dtype", m.dice.percent(15) ? Arg(DType::f64) : Arg()}});
}

CallArgs padded(Member& m, std::int64_t dims, const char* mode) {
  const bool is_constant = std::string_view(mode) == "constant";
  Ints pad;
  for (std::int64_t i = 0; i < 2 * dims; ++i)
    pad.push_back(m.between(is_constant && m.dice.percent(10) ? -1 : 0, is_constant ? 2 : extent(m, -1 - i / 2) > 1));
  return accepted(m, {m.x, pad, {"mode", mode}, {"value", is_constant ? Arg(0.5) : Arg()}});
}

void add_reductions(Table& table) {
  table.begin_family("reductions");
  table.add("sum sum.dim_IntList any any.dim any.dims all all.dim all.dims", any_tensor, reduction_arguments);
  table.add("prod prod.dim_int", any_floats, reduction_arguments);
  table.add("mean mean.dim amax amin max max.dim min min.dim argmax argmin logsumexp linalg_vector_norm", full_floats,
            reduction_arguments);
  table.add("var var.dim var.correction std std.dim std.correction", full_floats, reduction_arguments);
  table.add("var_mean var_mean.dim var_mean.correction std_mean std_mean.dim std_mean.correction", full_floats,
            reduction_arguments);

  table.begin_family("along dimensions");
  table.add("softmax.int log_softmax.int _softmax _log_softmax _safe_softmax cumsum cumprod", any_floats,
            [](Member& m) { return accepted(m, {m.x, some_dim(m), {"half_to_float", false}}); });
  table.add("flip", any_tensor, [](Member& m) { return CallArgs{m.x, some_dims(m)}; });
  table.add("roll", any_array, [](Member& m) {
    const Ints dims = some_dims(m);
    return CallArgs{m.x, numbers(m, std::max<std::int64_t>(std::ssize(dims), 1), -2, 3), dims};
  });
  table.add("tril triu", {any, 2, 4, any_dtype}, [](Member& m) { return CallArgs{m.x, m.between(-1, 1)}; });
  table.add("sort sort.stable argsort argsort.stable", any_floats, [](Member& m) {
    return accepted(m, {m.x, {"stable", true}, {"dim", some_dim(m)}, {"descending", m.flag()}});
  });
  table.add("topk", full_floats, [](Member& m) {
    const std::int64_t dim = constant_dim(m);
    return CallArgs{m.x, m.between(1, extent(m, dim)), dim, m.flag()};
  });

  table.begin_family("padding");
  table.add("pad constant_pad_nd", features, [](Member& m) { return padded(m, m.between(1, m.x.rank()), "constant"); });
  for (std::int64_t n = 1; n <= 3; ++n) {
    const Form form{regular, n + 1, n + 2};
    table.add(fmt::format("reflection_pad{0}d replication_pad{0}d", n), form,
              [=](Member& m) { return padded(m, n, ""); });
    table.add(
        "pad", form, [=](Member& m) { return padded(m, n, m.dice.pick({"reflect", "replicate", "circular"})); },
        variant(fmt::format("from the edges of {} dimensions", n)));
  }
}

// Norms

void add_norms(Table& table) {
  table.begin_family("norms");
  table.add(
      "layer_norm native_layer_norm rms_norm", features,
      [](Member& m) {
        const std::int64_t first = m.flag() ? m.x.rank() - 1 : (constant_dim(m) + m.x.rank()) % m.x.rank();
        const Sizes sizes(m.x.sizes().begin() + first, m.x.sizes().end());
        Ints shape;
        for (const Size size : sizes) shape.push_back(size.constant());
        CallArgs args{m.x, shape, m.maybe_weight(sizes), {"eps", m.dice.pick({1e-5, 1e-2})}};
        if (m.op.param_index("bias")) args.emplace_back("bias", m.maybe_weight(sizes));
        return args;
      },
      with_by_products());

  constexpr Form channels{regular, 2, 4};
  const auto groups = [](Member& m) { return std::gcd(extent(m, 1), m.between(1, 4)); };
  const auto affine = [](Member& m) { return m.maybe_weight({m.x.size(1)}); };
  const auto running = [](Member& m) { return m.statistic({m.x.size(1)}); };
  table.add("group_norm", channels, [=](Member& m) { return CallArgs{m.x, groups(m), affine(m), affine(m), 1e-3}; });
  table.add(
      "native_group_norm", channels,
      [=](Member& m) {
        const Value x = is_contiguous(m.x.meta()) ? m.x : m.b.contiguous_copy(m.x);
        const Size area = product({x.sizes().begin() + 2, x.sizes().end()});
        return CallArgs{x, affine(m), affine(m), m.b.size(x, 0), extent(m, 1), area.constant(), groups(m), 1e-3};
      },
      with_by_products());
  table.add("instance_norm", {regular, 3, 4},
            [=](Member& m) { return CallArgs{m.x, affine(m), affine(m), Arg(), Arg(), true, 0.1, 1e-3, false}; });
  table.add(
      "batch_norm _native_batch_norm_legit_no_training _native_batch_norm_legit_functional", channels,
      [=](Member& m) {
        return accepted(m, {m.x,
                            affine(m),
                            affine(m),
                            running(m),
                            running(m),
                            {"training", false},
                            {"momentum", 0.1},
                            {"eps", 1e-3},
                            {"cudnn_enabled", false}});
      },
      with_by_products());
  // Core ATen writes an instance norm with this op.
  table.add(
      "_native_batch_norm_legit.no_stats", {regular, 3, 4},
      [=](Member& m) { return CallArgs{m.x, affine(m), affine(m), true, 0.1, 1e-3}; }, with_by_products());
}

// Products

/// Returns the other operand of a `matmul` whose inner size is `inner`: a vector, a matrix, or a batch of matrices.
Value matmul_operand(Member& m, std::int64_t rank, Size inner, bool is_left) {
  if (rank == 1) return m.weight({inner});
  const Size outer = m.between(1, 4);
  Sizes batch = rank == 2 ? Sizes{} : m.x.rank() > 2 ? narrower(m, leading(m, 2)) : Sizes{m.between(1, 3)};
  if (rank > 2 && (batch.empty() || m.dice.percent(20)))
    batch = followed_by({2}, m.x.rank() > 2 ? leading(m, 2) : batch);
  return m.weight(followed_by(batch, is_left ? Sizes{outer, inner} : Sizes{inner, outer}));
}

/// Each letter of `equation` that the first operand lacks gets a size of its own.
CallArgs einsum_arguments(Member& m, std::string_view equation) {
  const std::string_view inputs = equation.substr(0, equation.find('-')), first = inputs.substr(0, inputs.find(','));
  std::map<char, Size> letters;
  for (std::int64_t i = 1; i <= std::ssize(first) && first.end()[-i] != '.'; ++i)
    letters[first.end()[-i]] = m.x.size(-i);
  Values operands{m.x};
  for (std::size_t start = first.size() + 1; start < inputs.size(); ++start) {
    Sizes sizes;
    for (; start < inputs.size() && inputs[start] != ','; ++start)
      sizes.push_back(letters.try_emplace(inputs[start], m.between(1, 3)).first->second);
    operands.push_back(m.weight(sizes));
  }
  return {std::string(equation), operands};
}

void add_products(Table& table) {
  constexpr Form vector{regular, 1, 1}, matrix{any, 2, 2}, batch{any, 3, 3};
  const auto scale = [](Member& m) { return m.dice.pick<Arg>({1, 1, 1, 0.5, 0}); };
  table.begin_family("linear");
  table.add("linear", {any, 1, 4}, [](Member& m) {
    const Size width = m.between(1, 4);
    return CallArgs{m.x, m.weight({width, m.x.size(-1)}), m.maybe_weight({width})};
  });
  table.add("mm", matrix, [](Member& m) { return CallArgs{m.x, m.weight({m.x.size(1), m.between(1, 4)})}; });
  table.add(
      "addmm", matrix,
      [](Member& m) {
        const Size width = m.between(1, 4);
        return CallArgs{m.weight({width}), m.x, m.b.permute(m.weight({width, m.x.size(1)}), {1, 0})};
      },
      variant("as a linear"));

  table.begin_family("products");
  table.add(
      "linear", {any, 2, 4},
      [](Member& m) {
        const Size width = m.between(1, 4);
        Sizes bias = narrower(m, followed_by(leading(m, 1), {width}));
        for (Size& size : bias) size = m.flag() ? 1 : size;
        return CallArgs{m.x, m.weight({width, m.x.size(-1)}), m.weight(bias)};
      },
      variant("with a bias of any shape"));
  table.add(
      "mm", matrix, [](Member& m) { return CallArgs{m.weight({m.between(1, 4), m.x.size(0)}), m.x}; },
      variant("from the left"));
  table.add("addmm", matrix, [=](Member& m) {
    const Size width = m.between(1, 4);
    return CallArgs{m.weight(narrower(m, {m.x.size(0), width})), m.x, m.weight({m.x.size(1), width}), scale(m),
                    scale(m)};
  });
  table.add("bmm", batch, [](Member& m) { return CallArgs{m.x, m.data({m.x.size(0), m.x.size(2), m.between(1, 4)})}; });
  table.add("baddbmm", batch, [=](Member& m) {
    const Size width = m.between(1, 4);
    return CallArgs{m.weight(narrower(m, followed_by(leading(m, 1), {width}))), m.x,
                    m.data({m.x.size(0), m.x.size(2), width}), scale(m), scale(m)};
  });
  table.add("mv", matrix, [](Member& m) { return CallArgs{m.x, m.weight({m.x.size(1)})}; });
  table.add("dot vdot", vector, [](Member& m) { return CallArgs{m.x, m.weight(m.x.sizes())}; });
  table.add("outer", vector, [](Member& m) { return CallArgs{m.x, m.weight({m.between(1, 4)})}; });
  table.add("tensordot", {regular, 1, 3}, [](Member& m) {
    Ints own = shuffled_dims(m), others;
    own.resize(m.between(0, m.x.rank()));
    Sizes sizes = sizes_of(numbers(m, m.between(0, 1), 1, 3));
    for (const std::int64_t dim : own) {
      others.push_back(std::ssize(sizes));
      sizes.push_back(m.x.size(dim));
    }
    return CallArgs{m.x, m.weight(followed_by(sizes, sizes_of(numbers(m, m.between(0, 1), 1, 3)))), own, others};
  });

  table.begin_family("matmul");
  constexpr const char* operand_names[] = {"", "vector", "matrix", "batch"};
  for (std::int64_t own = 1; own <= 3; ++own) {
    for (std::int64_t other = 1; other <= 3; ++other) {
      const Form form{regular, own, own == 3 ? 4 : own};
      table.add(
          "matmul", form, [=](Member& m) { return CallArgs{m.x, matmul_operand(m, other, m.x.size(-1), false)}; },
          variant(fmt::format("{} by a weight {}", operand_names[own], operand_names[other])));
      table.add(
          "matmul", form,
          [=](Member& m) { return CallArgs{matmul_operand(m, other, m.x.size(own == 1 ? 0 : -2), true), m.x}; },
          variant(fmt::format("weight {} by a {}", operand_names[other], operand_names[own])));
    }
  }

  table.begin_family("einsum");
  for (const std::string_view equation : {"ij,jk->ik", "ij,kj", "bij,bjk->bki", "bi,oij,bj->bo", "bfd,fde->bfe",
                                          "ij,ij->", "bi,j->bij", "bi,jj->b", "...i,oi->...o", "zA,Ay"}) {
    const auto rank = static_cast<std::int64_t>(equation.find_first_of(",-"));
    table.add(
        "einsum", equation.starts_with('.') ? features : Form{regular, rank, rank},
        [=](Member& m) { return einsum_arguments(m, equation); }, variant(std::string(equation)));
  }

  table.begin_family("algebra");
  table.add(
      "add.Tensor", features,
      [](Member& m) {
        const Size inner = m.x.size(-1), width = m.between(2, 6), rank = m.between(1, 2);
        const Value weight = m.weight({width, inner}), base = m.b.linear(m.x, weight, m.maybe_weight({width}));
        const Value down = m.b.linear(m.x, m.weight({rank, inner})), up = m.b.linear(down, m.weight({width, rank}));
        return CallArgs{base, m.flag() ? m.b.mul(up, 0.5) : up};
      },
      variant("of a low-rank adapter"));
  ParallelStep near = variant("of near output widths");
  near.needs_freezing = true;
  const auto own_weight = [](Member& m, const Sizes& sizes) {
    return m.own({OperandNeed::Use::weight, m.dtype(), sizes});
  };
  table.add(
      "linear", features,
      [=](Member& m) {
        const Size width = 64 + m.index;
        return CallArgs{m.x, own_weight(m, {width, m.x.size(-1)}), m.flag() ? own_weight(m, {width}) : Value()};
      },
      near);
  // Inputs would have to be padded in each call, so only a target with grouped products joins these.
  near.variant = "of near input widths";
  near.needs_freezing = false;
  table.add(
      "linear", {absent},
      [=](Member& m) {
        const Size inner = 64 + m.index;
        const Value x = m.own({OperandNeed::Use::data, m.dtype(), {m.rows, inner}});
        return CallArgs{x, own_weight(m, {3, inner}), m.maybe_weight({3})};
      },
      near);

  table.begin_family("attention");
  for (const std::string_view kind : {"plain", "causal", "boolean mask", "additive mask", "grouped queries"}) {
    const bool is_grouped = kind == "grouped queries";
    table.add(
        "scaled_dot_product_attention", {regular, is_grouped ? 4 : 2, 4},
        [=](Member& m) {
          const Size length = m.between(1, 4);
          Sizes heads = leading(m, 2);
          if (is_grouped) heads[1] = extent(m, 1) % 2 == 0 ? extent(m, 1) / 2 : 1;
          const Value key = m.data(followed_by(heads, {length, m.x.size(-1)}));
          const Value value = m.data(followed_by(heads, {length, m.flag() ? m.x.size(-1) : 2}));
          const Sizes scores = followed_by(narrower(m, leading(m, 2)), {m.flag() ? m.x.size(-2) : 1, length});
          const Value mask = kind == "boolean mask"    ? m.mask(scores)
                             : kind == "additive mask" ? m.data(scores)
                                                       : Value();
          return CallArgs{m.x, key, value, mask, 0.0, kind == "causal", m.flag() ? Arg(0.7) : Arg(), is_grouped};
        },
        variant(std::string(kind)));
  }
}

// Windows

Ints window(Member& m, std::int64_t n) {
  Ints sizes;
  for (std::int64_t i = -n; i < 0; ++i) sizes.push_back(m.between(1, std::min<std::int64_t>(extent(m, i), 3)));
  return sizes;
}

CallArgs convolution_arguments(Member& m, std::int64_t n, bool is_transposed) {
  const std::int64_t channels = extent(m, -n - 1), groups = m.flag() ? 1 : std::gcd(channels, m.dice.pick({2, 12}));
  const std::int64_t width = m.between(1, 2);
  const Sizes head = is_transposed ? Sizes{channels, width} : Sizes{groups * width, channels / groups};
  const Value weight = m.weight(followed_by(head, sizes_of(window(m, n)))), bias = m.maybe_weight({groups * width});
  const bool is_named = m.op.name.ends_with(".padding");
  const Ints stride = numbers(m, n, 1, is_named ? 1 : 2);
  Ints extra;
  for (const std::int64_t step : stride) extra.push_back(is_transposed ? m.dice.below(step) : 0);
  return accepted(m, {m.x,
                      weight,
                      bias,
                      {"stride", stride},
                      {"padding", is_named ? Arg(m.dice.pick({"same", "valid"})) : Arg(numbers(m, n, 0, 1))},
                      {"dilation", numbers(m, n, 1, m.dice.percent(25) ? 2 : 1)},
                      {"transposed", is_transposed},
                      {"output_padding", extra},
                      {"groups", groups}});
}

CallArgs pooling_arguments(Member& m, std::int64_t n) {
  const Ints kernel = window(m, n);
  Ints padding;
  for (const std::int64_t size : kernel) padding.push_back(m.between(0, size / 2));
  return accepted(m, {m.x,
                      kernel,
                      {"stride", m.flag() ? Ints{} : numbers(m, n, 1, 2)},
                      {"padding", padding},
                      {"ceil_mode", m.flag()},
                      {"count_include_pad", m.flag()},
                      {"divisor_override", m.dice.percent(20) ? Arg(3) : Arg()}});
}

CallArgs upsampling_arguments(Member& m, std::int64_t n) {
  const bool by_factor = m.op.param_index("scale_factors") && m.flag();
  return accepted(m, {m.x,
                      by_factor ? Arg() : Arg(numbers(m, n, 1, 5)),
                      {"align_corners", m.flag()},
                      {"scale_factors", by_factor ? Arg(std::vector(n, m.dice.pick({1.5, 2.0}))) : Arg()}});
}

void add_windows(Table& table) {
  table.begin_family("convolutions");
  for (std::int64_t n = 1; n <= 3; ++n) {
    const Form batched{regular, n + 2, n + 2}, single{fixed, n + 1, n + 1};
    const auto plain = [=](Member& m) { return convolution_arguments(m, n, false); };
    const auto transposed = [=](Member& m) { return convolution_arguments(m, n, true); };
    const std::string transposed_name = fmt::format("conv_transpose{}d{}", n, n > 1 ? ".input" : "");
    table.add(fmt::format("conv{0}d conv{0}d.padding", n), batched, plain);
    table.add(fmt::format("conv{}d", n), single, plain, variant("without a batch"));
    table.add(transposed_name, batched, transposed);
    table.add(transposed_name, single, transposed, variant("without a batch"));
    table.add("convolution", batched, plain, variant(fmt::format("{}d", n)));
    table.add("convolution", batched, transposed, variant(fmt::format("transposed {}d", n)));
  }

  table.begin_family("pooling");
  for (std::int64_t n = 1; n <= 3; ++n) {
    const Form form{regular, n + 1, n + 2};
    const auto adaptive = [=](Member& m) { return CallArgs{m.x, numbers(m, n, 1, 3)}; };
    table.add(fmt::format("avg_pool{0}d max_pool{0}d max_pool{0}d_with_indices", n), form,
              [=](Member& m) { return pooling_arguments(m, n); });
    table.add(fmt::format("adaptive_avg_pool{0}d adaptive_max_pool{0}d", n), form, adaptive);
    if (n > 1) table.add(fmt::format("_adaptive_avg_pool{}d", n), form, adaptive);
  }

  table.begin_family("upsampling");
  constexpr const char* smooth[] = {"", "upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec"};
  for (std::int64_t n = 1; n <= 3; ++n) {
    table.add(fmt::format("upsample_nearest{0}d.vec _upsample_nearest_exact{0}d.vec {1}", n, smooth[n]),
              {regular, n + 2, n + 2}, [=](Member& m) { return upsampling_arguments(m, n); });
  }
}

// Lookups

struct LookupTable {
  Value weight;
  std::int64_t rows;  ///< The length of the shortest table.
};

LookupTable lookup_table(Member& m, bool is_ragged) {
  const std::int64_t rows = m.between(2, 9), width = m.between(1, 4);
  return {is_ragged ? m.own({OperandNeed::Use::weight, m.dtype(), {rows + m.index * 3 % 17, width}})
                    : m.weight({rows, width}),
          rows};
}

CallArgs embedding_arguments(Member& m, bool is_ragged) {
  const auto [weight, rows] = lookup_table(m, is_ragged);
  const Sizes sizes = m.dice.pick<Sizes>({Sizes{}, Sizes{m.rows}, Sizes{m.rows}, Sizes{m.rows, m.between(1, 3)}});
  return {weight, m.ids(sizes, rows, m.dice.percent(20) ? DType::i32 : DType::i64), m.dice.percent(20) ? 1 : -1};
}

CallArgs bag_arguments(Member& m, bool is_ragged) {
  const auto [weight, rows] = lookup_table(m, is_ragged);
  const std::int64_t bags = m.between(1, 3), length = m.between(1, 3), mode = m.between(0, 2);
  const bool includes_last = m.dice.percent(15), is_even = m.flag();
  const Value ids = m.ids({bags * length}, rows);
  Value offsets = m.b("aten.arange.start_step", {0, (bags + (includes_last ? 1 : 0)) * length, length});
  if (!is_even) {
    // Each member has bags of its own lengths, some of them empty.
    std::vector<double> starts;
    starts.reserve(bags + 1);
    for (std::int64_t i = 0; i < bags; ++i) starts.push_back(static_cast<double>(i * (m.index % (length + 1))));
    if (includes_last) starts.push_back(static_cast<double>(bags * length));
    const TensorMeta meta = contiguous_tensor(DType::i64, {std::ssize(starts)});
    offsets = m.b.constant(fmt::format("offsets{}", m.b.graph().node_count()), meta,
                           must(Tensor::from_values(meta, starts)).bytes());
  }
  const Value factors = mode == 0 && m.flag() ? m.data({bags * length}) : Value();
  // Exports write no padding as none. To the overload that they call, -1 is the last row.
  const Arg padding = m.dice.percent(15)                   ? m.dice.pick<Arg>({1, -1})
                      : m.op.name.ends_with("padding_idx") ? Arg()
                                                           : Arg(-1);
  return accepted(m, {weight, ids, offsets, false, mode, false, factors, includes_last, {"padding_idx", padding}});
}

void add_lookups(Table& table) {
  table.begin_family("lookups");
  for (const bool is_ragged : {false, true}) {
    ParallelStep extra = variant(is_ragged ? "in tables of different lengths" : "");
    table.add("embedding", {absent}, [=](Member& m) { return embedding_arguments(m, is_ragged); }, extra);
    extra.has_by_products = true;
    table.add(
        "embedding_bag embedding_bag.padding_idx _embedding_bag _embedding_bag_forward_only", {absent},
        [=](Member& m) { return bag_arguments(m, is_ragged); }, extra);
  }
  table.add("index_select", full_array, [](Member& m) {
    const std::int64_t dim = constant_dim(m);
    return CallArgs{m.x, dim, m.ids(m.dice.percent(15) ? Sizes{} : Sizes{m.between(1, 4)}, extent(m, dim))};
  });
  table.add("gather", full_array, [](Member& m) {
    const std::int64_t dim = (constant_dim(m) + m.x.rank()) % m.x.rank();
    Sizes sizes = m.x.sizes();
    for (Size& size : sizes) size = m.dice.percent(20) ? 1 : size;
    sizes[dim] = m.between(1, 4);
    return CallArgs{m.x, dim, m.ids(sizes, extent(m, dim))};
  });
}

}  // namespace
}  // namespace step_table

const std::vector<ParallelStep>& parallel_steps() {
  static const std::vector<ParallelStep> steps = [] {
    using namespace step_table;
    Table table;
    for (const auto add : {add_pointwise, add_views, add_reductions, add_norms, add_products, add_windows, add_lookups})
      add(table);
    return std::move(table).finish();
  }();
  return steps;
}

}  // namespace weft::test
