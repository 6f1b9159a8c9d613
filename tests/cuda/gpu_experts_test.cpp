#include "cuda/gpu_matrix.hpp"
#include "exec/cuda/experts.hpp"
#include "exec/matrices.hpp"

namespace weft::test {
namespace {

/// Integers in their own allocation on the GPU.
class GpuIntegers {
 public:
  explicit GpuIntegers(std::size_t count, DType dtype = DType::i32)
      : dtype_(dtype), memory_(must(cuda::allocate(count * item_size(dtype)))) {}

  void upload(const std::vector<std::int64_t>& values) const {
    const std::vector<std::int32_t> narrow(values.begin(), values.end());
    must(detail::gpu::transfer(
        dtype_ == DType::i32 ? std::as_bytes(std::span(narrow)) : std::as_bytes(std::span(values)), memory_.get(),
        nullptr));
  }
  std::int32_t first() const {
    std::int32_t value = 0;
    must(detail::gpu::transfer({memory_.get(), sizeof(value)}, reinterpret_cast<std::byte*>(&value), nullptr));
    return value;
  }
  std::int32_t* data() const { return reinterpret_cast<std::int32_t*>(memory_.get()); }

 private:
  DType dtype_;
  std::shared_ptr<std::byte> memory_;
};

class GpuRouting : public OnGpu {
 protected:
  /// Loads a program into a workspace that is full of NaN, and returns a function that replays one graph of its run.
  template <class Loadable>
  std::function<void()> recorded(Loadable& loadable, std::size_t size, FunctionRef<Status()> run) const {
    const std::shared_ptr<std::byte> workspace = must(cuda::allocate(size));
    EXPECT_EQ(cudaMemsetAsync(workspace.get(), 0xff, size, stream()), cudaSuccess);
    replay([&] { must(loadable.load({workspace.get(), size}, stream())); });
    return [this, workspace, graph = must(detail::gpu::capture(stream(), run))] {
      EXPECT_EQ(cudaGraphLaunch(graph.get(), stream()), cudaSuccess);
      must(detail::gpu::wait_for(stream()));
    };
  }
  std::function<void()> recorded(cuda::GroupedGemm gemm) const {
    return recorded(gemm, gemm.workspace_size(), [&] { return gemm.run(stream()); });
  }

  /// With few multiprocessors, each block has many tiles. Without `is_hopper`, the kernels of other GPUs run.
  template <class Operation>
  std::function<void()> recorded(const Operation& operation, std::optional<detail::gpu::Tiling> tiling,
                                 bool is_hopper = true) const {
    detail::gpu::Gpu gpu = must(detail::gpu::current_gpu());
    gpu.multiprocessors = 3;
    gpu.is_hopper &= is_hopper;
    detail::gpu::PlacedProgram placed = must(detail::gpu::program_for(gpu, operation, options_, tiling));
    return recorded(placed, placed.program().workspace_size(), [&] { return placed.program().run(stream()); });
  }

  GpuMatrix drawn(std::int64_t rows, std::int64_t columns, Lying lying, bool is_aligned) {
    GpuMatrix matrix(options_.dtype, rows, columns, lying, is_aligned);
    matrix.upload(&random_);
    return matrix;
  }

  cuda::GemmOptions options_{DType::bf16};
  std::mt19937 random_{11};
};

class GpuRoutedGemm : public GpuRouting {
 protected:
  /// The groups' matrices lie side by side in one `b`.
  struct Operands {
    GpuMatrix a, b, bias, c;
    GpuIntegers ends, flag{1};
    cuda::RoutedGemm routed{};
  };

  Operands operands(std::int64_t groups, std::int64_t m, std::int64_t n, std::int64_t k, Lying lying, bool is_aligned) {
    Operands o{drawn(m, k, Lying::by_rows, is_aligned), drawn(k, groups * n, lying, is_aligned),
               drawn(groups, n, Lying::by_rows, is_aligned), drawn(m, n, Lying::by_rows, is_aligned),
               GpuIntegers(groups)};
    const cuda::Matrix<const void> b = o.b.matrix(), bias = o.bias.matrix();
    o.routed = {{m, n, k, o.a.matrix(), b, {bias.data, 0, 1}, o.c.matrix<void>(), -0.5F, 2, cuda::Activation::relu},
                groups,
                n * b.column_stride,
                bias.row_stride,
                o.ends.data(),
                o.flag.data()};
    return o;
  }

  /// Returns the results before the activation, for the rows up to the last end.
  static std::vector<double> sums_for(const Operands& o, const std::vector<std::int64_t>& ends) {
    const cuda::Gemm& g = o.routed.gemm;
    std::vector<double> sums;
    for (std::int64_t e = 0; e < ends.back() * g.n; ++e) {
      const std::int64_t row = e / g.n, column = e % g.n, group = std::ranges::upper_bound(ends, row) - ends.begin();
      double sum = 0;
      for (std::int64_t p = 0; p < g.k; ++p) sum += o.a(row, p) * o.b(p, group * g.n + column);
      sums.push_back(g.alpha * sum + g.beta * o.bias(group, column));
    }
    return sums;
  }

  void expect_run_gives(const std::function<void()>& run, Operands& o, const std::vector<std::int64_t>& ends,
                        const std::vector<double>& sums, bool is_reported = false) const {
    o.ends.upload(ends);
    o.flag.upload({0});
    o.c.upload();
    run();
    EXPECT_EQ(o.flag.first(), is_reported);
    ASSERT_EQ(o.c.download(), std::ssize(sums));
    const cuda::Gemm& g = o.routed.gemm;
    for (std::int64_t e = 0; e < std::ssize(sums); ++e) {
      const double wanted = std::max(sums[e], 0.0);
      ASSERT_NEAR(o.c(e / g.n, e % g.n), wanted, allowed_error(options_, g.k, sums[e], wanted)) << e;
    }
  }
};

TEST_F(GpuRoutedGemm, MatchesF64WithEveryKernel) {
  // One group is higher than a band, and the last rows belong to no group.
  const std::vector<std::int64_t> ends{0, 1, 1, 66, 1200, 1217, 1217};
  for (const cuda::GemmOptions& options : all_arithmetics) {
    options_ = options;
    for (const auto& [lying, is_aligned] :
         {std::pair{Lying::by_columns, true}, {Lying::by_rows, true}, {Lying::by_columns, false}}) {
      Operands o = operands(std::ssize(ends), 1230, is_aligned ? 136 : 67, is_aligned ? 72 : 19, lying, is_aligned);
      const std::vector<double> sums = sums_for(o, ends);
      for (const detail::gpu::Tiling& tiling : detail::gpu::whole_tilings) {
        if (tiling.cluster_size() > 1 || (is_hopper(tiling.kind) && !is_aligned)) continue;
        SCOPED_TRACE(fmt::format("{}, kind {}, {} × {}", to_string(options.dtype), static_cast<int>(tiling.kind),
                                 tiling.shape.rows, tiling.shape.columns));
        expect_run_gives(recorded(o.routed, tiling), o, ends, sums);
      }
    }
  }
}

TEST_F(GpuRoutedGemm, OneGraphFollowsTheEndsAndReportsWrongOnes) {
  constexpr std::int64_t most = std::numeric_limits<std::int32_t>::max();
  using Ends = std::vector<std::int64_t>;
  for (const bool is_aligned : {true, false}) {
    Operands o = operands(4, 200, 72, 136, Lying::by_columns, is_aligned);
    const std::function<void()> run = recorded(must(cuda::prepare_routed(o.routed, options_)));
    for (const Ends& ends : {Ends{50, 100, 150, 200}, {0, 0, 0, 0}, {0, 0, 0, 200}, {1, 2, 3, 200}})
      expect_run_gives(run, o, ends, sums_for(o, ends));
    for (const auto& [given, counted] : {std::pair<Ends, Ends>{{50, 100, 150, 201}, {50, 100, 150, 200}},
                                         {{-1, 100, 99, 150}, {0, 100, 100, 150}},
                                         {{-most - 1, 7, most, 9}, {0, 7, 200, 200}}})
      expect_run_gives(run, o, given, sums_for(o, counted), true);
  }
}

TEST_F(GpuRoutedGemm, TakesAnyNumberOfGroupsAndEmptySizes) {
  for (const auto& [groups, m, n, k] : {std::array<std::int64_t, 4>{8192, 3000, 8, 16},
                                        {33, 1, 1, 1},
                                        {1, 70, 24, 8},
                                        {3, 0, 8, 8},
                                        {3, 9, 0, 8},
                                        {3, 9, 8, 0}}) {
    Operands o = operands(groups, m, n, k, Lying::by_columns, true);
    std::vector<std::int64_t> ends(groups, m);
    for (std::int64_t& end : std::span(ends).subspan(1)) end = static_cast<std::int64_t>(random_() % (m + 1));
    std::ranges::sort(ends);
    expect_run_gives(recorded(must(cuda::prepare_routed(o.routed, options_))), o, ends, sums_for(o, ends));
  }
}

TEST_F(GpuRoutedGemm, SaysWhatIsWrong) {
  const Operands o = operands(2, 3, 8, 8, Lying::by_columns, true);
  const auto error_with = [&](auto change) {
    cuda::RoutedGemm routed = o.routed;
    change(routed);
    return error_of(cuda::prepare_routed(routed, options_));
  };
  EXPECT_THAT(error_with([](cuda::RoutedGemm& r) { r.groups = 8193; }), HasSubstr("number of groups, 8193"));
  EXPECT_THAT(error_with([](cuda::RoutedGemm& r) { r.ends = nullptr; }), HasSubstr("`ends` is null"));
  EXPECT_THAT(error_with([](cuda::RoutedGemm& r) { r.gemm.m = -1; }), HasSubstr("the sizes -1"));
  cuda::GroupedGemm gemm = must(cuda::prepare_routed(o.routed, options_));
  EXPECT_THAT(error_of(gemm.run(stream())), HasSubstr("`load` must come before"));
  EXPECT_THAT(error_of(gemm.load({}, stream())), HasSubstr("but needs"));
}

class GpuExpertLayer : public GpuRouting {
 protected:
  /// Each array is one row of a matrix.
  struct Operands {
    GpuMatrix x, gate_up, down, y, weights;
    GpuIntegers ids, flag{1};
    cuda::ExpertLayer layer{};
  };

  Operands operands(cuda::ExpertLayer l, bool is_aligned = true) {
    const auto array = [&](std::int64_t size) { return drawn(1, size, Lying::by_rows, is_aligned); };
    Operands o{array(l.tokens * l.hidden),
               array(l.experts * 2 * l.inner * l.hidden),
               array(l.experts * l.hidden * l.inner),
               array(l.tokens * l.hidden),
               GpuMatrix(l.weight_dtype, 1, l.tokens * l.choices, Lying::by_rows, is_aligned),
               GpuIntegers(l.tokens * l.choices, l.id_dtype)};
    o.weights.upload(&random_);
    l.x = o.x.matrix().data, l.gate_up = o.gate_up.matrix().data, l.down = o.down.matrix().data;
    l.y = o.y.matrix<void>().data, l.weights = o.weights.matrix().data, l.ids = o.ids.data();
    l.out_of_range = o.flag.data();
    o.layer = l;
    return o;
  }

  /// Low ids are chosen far more often than high ones, and a token may choose an expert twice.
  std::vector<std::int64_t> drawn_ids(const cuda::ExpertLayer& l) {
    std::vector<std::int64_t> ids(l.tokens * l.choices);
    for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random_() % (1 + random_() % l.experts));
    return ids;
  }

  static std::vector<double> results_for(const Operands& o, const std::vector<std::int64_t>& ids) {
    const cuda::ExpertLayer& l = o.layer;
    std::vector<double> y(l.tokens * l.hidden);
    for (std::int64_t choice = 0; choice < std::ssize(ids); ++choice) {
      const std::int64_t expert = ids[choice], start = choice / l.choices * l.hidden;
      for (std::int64_t i = 0; expert >= 0 && expert < l.experts && i < l.inner; ++i) {
        double gate = 0, up = 0;
        for (std::int64_t h = 0; h < l.hidden; ++h) {
          gate += o.x(0, start + h) * o.gate_up(0, (2 * expert * l.inner + i) * l.hidden + h);
          up += o.x(0, start + h) * o.gate_up(0, ((2 * expert + 1) * l.inner + i) * l.hidden + h);
        }
        const double gated = o.weights(0, choice) * cpu::activated(l.activation, gate) * up;
        for (std::int64_t h = 0; h < l.hidden; ++h)
          y[start + h] += gated * o.down(0, (expert * l.hidden + h) * l.inner + i);
      }
    }
    return y;
  }

  /// Returns the results. The errors of the rounded intermediates are relative to the size of a token's whole result.
  std::vector<double> checked_run(const std::function<void()>& run, Operands& o, const std::vector<std::int64_t>& ids,
                                  const std::vector<double>& wanted, bool is_reported = false) const {
    o.ids.upload(ids);
    o.flag.upload({0});
    o.y.upload();
    run();
    EXPECT_EQ(o.flag.first(), is_reported);
    EXPECT_EQ(o.y.download(), std::ssize(wanted));
    const double precision = options_.allow_tf32 ? 0x1p-9 : std::max(2 * rounding_of(options_.dtype), 1e-5);
    std::vector<double> got;
    std::int64_t wrong_tokens = 0;
    for (std::int64_t token = 0; token < o.layer.tokens; ++token) {
      double error = 0, size = 0;
      for (std::int64_t e = token * o.layer.hidden; e < (token + 1) * o.layer.hidden; ++e) {
        got.push_back(o.y(0, e));
        error = std::hypot(error, got.back() - wanted[e]);
        size = std::hypot(size, wanted[e]);
      }
      if (!(error <= precision * size) && wrong_tokens++ == 0)
        ADD_FAILURE() << "token " << token << " is off by " << error << " of " << size;
    }
    return got;
  }
};

TEST_F(GpuExpertLayer, MatchesF64) {
  using enum detail::gpu::TileKind;
  using enum cuda::Activation;
  for (const cuda::GemmOptions& options : all_arithmetics) {
    options_ = options;
    const cuda::ExpertLayer layers[] = {
        {.tokens = 1, .experts = 6, .choices = 1, .hidden = 64, .inner = 64},
        {.tokens = 170, .experts = 5, .choices = 2, .hidden = 136, .inner = 200, .weight_dtype = options.dtype},
        {.tokens = 9,
         .experts = 40,
         .choices = 11,
         .hidden = 648,
         .inner = 21,
         .id_dtype = DType::i32,
         .activation = gelu},
        {.tokens = 30, .experts = 3, .choices = 3, .hidden = 37, .inner = 72, .activation = gelu_tanh}};
    for (const cuda::ExpertLayer& layer : layers) {
      SCOPED_TRACE(fmt::format("{}, {} tokens", to_string(options.dtype), layer.tokens));
      Operands o = operands(layer, layer.hidden % 8 == 0);
      const std::vector<std::int64_t> ids = drawn_ids(layer);
      const std::vector<double> wanted = results_for(o, ids);
      checked_run(recorded(must(cuda::prepare_experts(o.layer, options))), o, ids, wanted);
      checked_run(recorded(o.layer, std::nullopt, false), o, ids, wanted);
      for (const int columns : {128, 256})
        checked_run(recorded(o.layer, detail::gpu::Tiling{hopper_large, {128, columns}}), o, ids, wanted);
    }
  }
}

TEST_F(GpuExpertLayer, OneGraphFollowsTheIdsAndReportsWrongOnes) {
  for (const bool is_aligned : {true, false}) {
    // So many choices are sorted by several blocks.
    Operands o = operands({.tokens = 2100, .experts = 37, .choices = 4, .hidden = 32, .inner = 24}, is_aligned);
    const std::function<void()> run = recorded(must(cuda::prepare_experts(o.layer, options_)));
    std::vector<std::int64_t> ids = drawn_ids(o.layer);
    const std::vector<double> wanted = results_for(o, ids), first = checked_run(run, o, ids, wanted);
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(checked_run(run, o, ids, wanted) == first);
    const std::int64_t wrong_ids[] = {-1, 37, std::int64_t{1} << 32, std::numeric_limits<std::int64_t>::min()};
    for (std::size_t i = 0; i < ids.size(); i += 3) ids[i] = wrong_ids[i % 4];
    checked_run(run, o, ids, results_for(o, ids), true);
    for (const std::int64_t id : {36, 37}) {
      std::ranges::fill(ids, id);
      checked_run(run, o, ids, results_for(o, ids), id == 37);
    }
  }
}

TEST_F(GpuExpertLayer, SaysWhatIsWrong) {
  const Operands o = operands({.tokens = 2, .experts = 2, .choices = 2, .hidden = 8, .inner = 8});
  const auto prepared_with = [&](auto change) {
    cuda::ExpertLayer layer = o.layer;
    change(layer);
    return cuda::prepare_experts(layer, options_);
  };
  using Layer = cuda::ExpertLayer;
  EXPECT_THAT(error_of(prepared_with([](Layer& l) { l.experts = 0; })), HasSubstr("number of experts, 0"));
  EXPECT_THAT(error_of(prepared_with([](Layer& l) { l.inner = 0; })), HasSubstr("the widths 8 and 0"));
  EXPECT_THAT(error_of(prepared_with([](Layer& l) { l.tokens = 1 << 30; })), HasSubstr("cannot route"));
  EXPECT_THAT(error_of(prepared_with([](Layer& l) { l.id_dtype = DType::u8; })), HasSubstr("the ids are u8"));
  EXPECT_THAT(error_of(prepared_with([](Layer& l) { l.weight_dtype = DType::f16; })), HasSubstr("the weights are f16"));
  EXPECT_THAT(error_of(prepared_with([](Layer& l) { l.down = nullptr; })), HasSubstr("`down` is null"));
  must(must(prepared_with([](Layer& l) { l.tokens = 0, l.x = nullptr; })).run(stream()));
}

}  // namespace
}  // namespace weft::test
