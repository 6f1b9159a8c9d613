// Each probe is a chain that applies one step again and again to the step's own result. A chain has one input and one
// output however long it is, and a back end finds nothing in it to compute only once.
//
// Each constant matters to at least three probes, so that the fit can outvote one wrong time.
#include "calibration/probes.hpp"

#include <cmath>

#include "weft/detail/support/text.hpp"
#include "weft/exec/tensor.hpp"
#include "weft/ir/parse.hpp"

namespace weft::inline v1::detail {
namespace {

/// A probe as text. In `step`, `%x` is the last step's result, `%y` is this step's, and `$` is the step's number.
struct ProbeChain {
  std::string name, input, step;
  int steps = 8;
  std::string constants{};
};

using ProbeChains = std::vector<ProbeChain>;

std::string probe_matrix(std::int64_t rows, std::int64_t columns, std::string_view dtype = "f32") {
  return fmt::format("{}[{}, {}]", dtype, rows, columns);
}

/// Returns a step that cuts its input into `count` pieces along the first dimension, and joins them in reverse order.
std::string reversed_pieces(std::int64_t rows, int count) {
  std::vector<std::string> pieces;
  pieces.reserve(count);
  for (int i = 0; i < count; ++i) pieces.push_back(fmt::format("%p{}_$", i));
  const std::string split = fmt::format("{} = aten.split.Tensor(%x, {})", join(pieces), rows / count);
  std::ranges::reverse(pieces);
  return fmt::format("{} %y = aten.cat([{}])", split, join(pieces));
}

void add_overhead_probes(ProbeChains& chains) {
  const std::string tiny = probe_matrix(2, 8);
  for (const int steps : {1, 4, 32}) {
    chains.push_back({"relu", tiny, "%y = aten.relu(%x)", steps});
    chains.push_back({"add", tiny, "%y = aten.add.Tensor(%x, %c)", steps, "constant %c: " + tiny});
  }
  // These views keep the rows, since Inductor takes exponential time to compile a chain of views that regroup them.
  for (const int steps : {4, 8, 16}) {
    chains.push_back({"views", tiny,
                      "%a$ = aten.view(%x, [1, 2, 8]) %b$ = aten.relu(%a$) %c$ = aten.view(%b$, [2, 8]) "
                      "%y = aten.relu(%c$)",
                      steps});
  }
  for (const int count : {4, 16, 32}) {
    chains.push_back({fmt::format("cat of {}", count), tiny,
                      fmt::format("%a$ = aten.cat([{}]) %y = aten.slice.Tensor(%a$, 0, 1, 3)",
                                  join(std::vector<std::string>(count, "%x")))});
    chains.push_back({"split and cat", probe_matrix(count, 8), reversed_pieces(count, count)});
  }
}

void add_memory_probes(ProbeChains& chains, const CostModel& model, std::int64_t side) {
  for (const std::int64_t rows : {side / 8, side / 4, side / 2, side})
    chains.push_back({"relu", probe_matrix(rows, side), "%y = aten.relu(%x)"});
  // Sizes beyond this limit are left out, which also covers a cache or an allocator that has no limit.
  constexpr double max_bytes = 1 << 29;
  const auto rows_in = [&](double bytes) { return 2 * std::llround(bytes / 8 / static_cast<double>(side) + 1); };
  // Whether a stack pays is decided at a few times the size of the cache. Far larger tensors would time the DRAM.
  for (const double multiple : {2, 4, 8}) {
    const double bytes = multiple * model.cache_bytes * model.threads;
    if (bytes > max_bytes) break;
    const std::string input = probe_matrix(rows_in(bytes), side);
    chains.push_back({"relu", input, "%y = aten.relu(%x)", 4});
    chains.push_back({"split and cat", input, reversed_pieces(rows_in(bytes), 2), 4});
  }
  for (const double multiple : {1.1, 1.3, 1.5}) {
    if (const double bytes = multiple * model.mapped_bytes; bytes <= max_bytes)
      chains.push_back({"relu", probe_matrix(rows_in(bytes), side), "%y = aten.relu(%x)", 1});
  }
}

void add_row_probes(ProbeChains& chains, std::int64_t elements) {
  for (const std::int64_t rows : {elements / 128, elements / 64, elements / 32}) {
    for (const std::string op : {"relu", "sigmoid"}) {
      chains.push_back({op + " of columns", probe_matrix(rows, 16),
                        fmt::format("%a$, %b$ = aten.split.Tensor(%x, 8, 1) %c$ = aten.{0}(%a$) %d$ = aten.{0}(%b$) "
                                    "%y = aten.cat([%d$, %c$], 1)",
                                    op),
                        4});
    }
  }
}

void add_product_probes(ProbeChains& chains, std::int64_t side) {
  const auto linear = [&](std::string name, std::int64_t rows, std::int64_t width, std::string step) {
    const std::string bias = step.find("%b") == std::string::npos ? "" : fmt::format(" constant %b: f32[{}]", width);
    chains.push_back({std::move(name), probe_matrix(rows, width), std::move(step), 8,
                      "constant %w: " + probe_matrix(width, width) + bias});
  };
  for (const std::int64_t rows : {2, 8, 16}) {
    linear("linear", rows, 16, "%y = aten.linear(%x, %w)");
    linear("linear with bias", rows, 16, "%y = aten.linear(%x, %w, %b)");
    // Where pointwise ops are fused, only a product between them shows what their launch costs.
    linear("linear and mul", rows, 16,
           "%a$ = aten.linear(%x, %w) %c$ = aten.sigmoid(%a$) %y = aten.mul.Tensor(%c$, %b)");
  }
  linear("linear", side / 8, side / 4, "%y = aten.linear(%x, %w)");
  linear("linear with bias", side / 8, side, "%y = aten.linear(%x, %w, %b)");
  for (const std::string_view dtype : {"f32", "f64", "bf16", "i32"}) {
    for (const std::int64_t width : {side / 2, 3 * side / 4, side}) {
      const std::string square = probe_matrix(width, width, dtype);
      chains.push_back({"mm", square, "%y = aten.mm(%x, %w)", 2, "constant %w: " + square});
    }
  }
  const std::pair<std::int64_t, std::int64_t> batches[] = {{4, 16}, {16, 16}, {32, 16}, {64, 16}, {8, side / 4}};
  for (const auto& [members, width] : batches) {
    chains.push_back({"bmm", fmt::format("f32[{}, {}, {}]", members, width / 2, width), "%y = aten.bmm(%x, %w)", 8,
                      fmt::format("constant %w: f32[{0}, {1}, {1}]", members, width)});
  }
}

/// Probes what matters only where views are copies and weights are packed.
void add_dense_probes(ProbeChains& chains, std::int64_t side) {
  for (const std::int64_t width : {side / 4, side / 2, 3 * side / 4}) {
    chains.push_back({"bmm", fmt::format("f32[4, 2, {}]", width), "%y = aten.bmm(%x, %w)", 8,
                      fmt::format("constant %w: f32[4, {0}, {0}]", width)});
    chains.push_back({"linear", probe_matrix(2, width), "%y = aten.linear(%x, %w)", 8,
                      "constant %w: " + probe_matrix(width, width)});
  }
  for (const std::int64_t width : {8, 16, 64}) {
    const std::string cube = fmt::format("f32[32, 32, {}]", width);
    chains.push_back(
        {"transpose and add", cube, "%a$ = aten.transpose.int(%x, 0, 1) %y = aten.add.Tensor(%a$, %x)", 4});
    chains.push_back(
        {"broadcast add", cube, "%y = aten.add.Tensor(%x, %b)", 4, fmt::format("constant %b: f32[32, 1, {}]", width)});
  }
}

void add_norm_probes(ProbeChains& chains, std::int64_t elements) {
  const auto norm = [&](std::int64_t rows, std::int64_t width) {
    chains.push_back({"layer_norm", probe_matrix(rows, width),
                      fmt::format("%y = aten.layer_norm(%x, [{}], %w, %b)", width), 4,
                      fmt::format("constant %w: f32[{0}] constant %b: f32[{0}]", width)});
  };
  norm(2, 32);
  for (const std::int64_t width : {32, 64, 128, 256, 512, 1024}) norm(elements / width, width);
}

void add_convolution_probes(ProbeChains& chains) {
  const std::pair<int, int> cases[] = {{1, 2}, {1, 3}, {1, 4}, {4, 2}, {8, 2}, {16, 2}};
  for (const auto& [groups, side] : cases) {
    chains.push_back({fmt::format("conv2d with groups={}", groups),
                      fmt::format("f32[2, {0}, {1}, {1}]", 4 * groups, side),
                      fmt::format("%y = aten.conv2d(%x, %w, padding=[1, 1], groups={})", groups), 4,
                      fmt::format("constant %w: f32[{}, 4, 3, 3]", 4 * groups)});
  }
}

std::string probe_text(const ProbeChain& chain) {
  std::string text = fmt::format("weft 1 input %x0: {} {}\n", chain.input, chain.constants);
  for (int i = 0; i < chain.steps; ++i) {
    char previous = ' ';
    for (const char c : chain.step) {
      if (c == '$')
        text += std::to_string(i);
      else if (previous == '%' && (c == 'x' || c == 'y'))
        text += fmt::format("x{}", c == 'x' ? i : i + 1);
      else
        text += c;
      previous = c;
    }
    text += '\n';
  }
  return text + fmt::format("output %x{} end", chain.steps);
}

/// Returns random weights that keep the magnitude of what they multiply, since subnormal numbers are slow.
Result<Bytes> probe_weights(const std::string& /*key*/, const TensorMeta* meta) {
  WEFT_ASSIGN(const Tensor random, Tensor::random(*meta, 0));
  WEFT_ASSIGN(std::vector<double> values, random.values());
  const double terms = meta->rank() == 1 ? 1 : static_cast<double>(meta->sizes.back().constant());
  for (double& value : values) value *= std::sqrt(3 / terms);
  WEFT_ASSIGN(const Tensor scaled, Tensor::from_values(*meta, values));
  return scaled.bytes();
}

}  // namespace

Result<std::vector<ProbeGraph>> probe_graphs(const Context& context, const CostModel& model) {
  // A square matrix of floats with this side fills about a quarter of the cache.
  const double cache = std::isfinite(model.cache_bytes) ? std::clamp(model.cache_bytes, 0x1p16, 0x1p26) : 0x1p20;
  const std::int64_t side = std::int64_t{1} << std::lround(std::log2(cache / 16) / 2);
  ProbeChains chains;
  add_overhead_probes(chains);
  const std::size_t overhead_probes = chains.size();
  add_memory_probes(chains, model, side);
  add_row_probes(chains, side * side);
  add_norm_probes(chains, side * side);
  // A fused chain moves its data only once, so its time would be that of arithmetic, which the model does not count.
  for (std::size_t i = overhead_probes; model.fuses_pointwise && i < chains.size(); ++i) chains[i].steps = 1;
  add_product_probes(chains, side);
  if (model.copies_views) add_dense_probes(chains, side);
  add_convolution_probes(chains);

  std::vector<ProbeGraph> probes;
  for (const ProbeChain& chain : chains) {
    std::string name = fmt::format("{} x {} on {}", chain.steps, chain.name, chain.input);
    Result<Graph> graph = parse(context, probe_text(chain), probe_weights);
    if (!graph) return graph.error().at(name);
    probes.push_back({std::move(name), *std::move(graph)});
  }
  return probes;
}

}  // namespace weft::inline v1::detail
