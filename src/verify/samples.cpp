#include "verify/samples.hpp"

#include <cmath>

#include "exec/kernel/random_values.hpp"
#include "exec/reference/elements.hpp"
#include "weft/detail/ir/typical_sizes.hpp"
#include "weft/detail/support/interner.hpp"

namespace weft::inline v1::detail {
namespace {

/// Hashes the name with FNV-1a, which gives the same result on every platform.
std::uint64_t seed_of(std::string_view name) {
  std::uint64_t seed = 0xcbf29ce484222325U;
  for (const char c : name) seed = (seed ^ static_cast<unsigned char>(c)) * 0x100000001b3U;
  return seed;
}

/// Returns Steele, Lea and Flood's generator of random bits. Unlike the Mersenne twister it costs nothing to seed, and
/// a region needs many seeds.
auto split_mix(std::uint64_t seed) {
  return [state = seed]() mutable {
    std::uint64_t bits = state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
  };
}

/// Returns a size near the symbol's hint. The distance depends on the symbol's name, so that two symbols with equal
/// hints are unlikely to stay equal.
Size other_size(const Symbol& symbol) {
  const std::int64_t usual = typical_value(symbol), step = 1 + static_cast<std::int64_t>(seed_of(symbol.name) % 3);
  if (usual < symbol.range.max) return min(Size(usual) + step, symbol.range.max);
  return max(Size(usual) - step, std::min(usual, std::max<std::int64_t>(symbol.range.min, 2)));
}

Size sampled_size(const Symbol& symbol, Sampling::Sizes which) {
  if (which == Sampling::Sizes::least)
    return std::min(typical_value(symbol), std::max<std::int64_t>(symbol.range.min, 1));
  return which == Sampling::Sizes::hints ? typical_value(symbol) : other_size(symbol);
}

void add_jitter(std::span<double> values, const Sampling& sampling, std::uint64_t seed) {
  if (sampling.jitter == 0) return;
  auto bits = split_mix(mix(sampling.jitter_seed, seed));
  for (double& value : values) value *= 1 + sampling.jitter * signed_uniform(bits);
}

Result<Tensor> sample(TensorMeta meta, const Sampling& sampling, double magnitude, std::uint64_t seed) {
  if (!meta.layout) meta.layout = contiguous_layout(meta.sizes);
  if (!is_static(meta))
    return unsupported("random values cannot be generated, because the sizes {} are not known", to_string(meta.sizes));
  WEFT_TRY(check_meta(meta));
  // The whole storage is drawn, because a view may read the gaps between the elements. For a dtype that weft cannot
  // compute with, any bytes will do.
  const bool computable = is_computable(meta.dtype);
  const Size count = computable ? storage_end(meta) : static_cast<std::int64_t>(storage_bytes(meta));
  auto [low, high] = meta.dtype == DType::boolean ? std::pair(0, 1) : sampling.integers;
  if (low < 0) {
    high = std::min(high * static_cast<int>(magnitude * magnitude),
                    bit_width(meta.dtype) > 8 && computable ? INT16_MAX : INT8_MAX);
    low = meta.dtype == DType::u8 || !computable ? 0 : -high;
  }
  auto bits = split_mix(seed);
  std::vector<double> values(count.constant());
  for (double& value : values) {
    value = is_floating(meta.dtype) ? magnitude * signed_uniform(bits)
                                    : low + static_cast<int>(bits() % static_cast<unsigned>(high - low + 1));
    if (sampling.only_positive) value = std::abs(value);
  }
  if (is_floating(meta.dtype)) add_jitter(values, sampling, seed);
  WEFT_ASSIGN(const Tensor flat, Tensor::from_values({computable ? meta.dtype : DType::u8, {count}}, values));
  return Tensor::borrow(std::move(meta), flat.storage(), flat.owner());
}

}  // namespace

Result<std::vector<Tensor>> sample_inputs(const Graph& graph, const Sampling& sampling, bool is_later_call) {
  std::vector<Tensor> tensors;
  std::map<std::string, std::size_t> first_of_type;
  const Sampling::Sizes sizes = is_later_call ? sampling.later_sizes : Sampling::Sizes::hints;
  for (const Value input : tensor_inputs(graph)) {
    const TensorMeta meta = concrete(input.meta(), [&](const Symbol& symbol) { return sampled_size(symbol, sizes); });
    if (is_later_call && sampling.overlaps) {
      if (const auto [first, is_new] = first_of_type.emplace(to_string(meta), tensors.size()); !is_new) {
        tensors.push_back(tensors[first->second]);
        continue;
      }
    }
    const std::uint64_t seed = mix(mix(sampling.seed, is_later_call ? 1 : 0), tensors.size());
    Result<Tensor> tensor = sample(meta, sampling, is_later_call ? sampling.later_magnitude : 1, seed);
    if (!tensor) return tensor.error().at("input " + quote(input.name()));
    tensors.push_back(*std::move(tensor));
  }
  return tensors;
}

Result<Graph> WeightSampler::with_weights(Graph graph) {
  for (const Value input : graph.inputs()) {
    if (input.input()->kind == InputKind::user) continue;
    const Result<Bytes> data = data_for(input);
    if (!data) return data.error().at("weight " + quote(input.input()->target));
    WEFT_TRY(graph.set_data(input, *data));
  }
  return graph;
}

Result<Bytes> WeightSampler::data_for(Value weight) {
  const Input& input = *weight.input();
  const std::uint64_t seed = mix(sampling_.seed, seed_of(input.target));
  if (!input.data) {
    WEFT_ASSIGN(const Tensor drawn, sample(weight.meta(), sampling_, 1, seed));
    return drawn.bytes();
  }
  const bool replaces = sampling_.replaces_weights && input.kind != InputKind::constant;
  if (!is_floating(weight.dtype()) || (!replaces && sampling_.jitter == 0)) return input.data;
  Bytes& data = drawn_[{input.data.data(), input.data.size(), replaces}];
  if (data) return data;

  const std::int64_t width = item_size(weight.dtype()), count = static_cast<std::int64_t>(input.data.size()) / width;
  WEFT_ASSIGN(const Tensor storage, Tensor::copy_of({weight.dtype(), {count}}, input.data));
  std::byte* const address = storage.storage().data();
  // The weight is processed in parts, because as doubles a large weight would take several times its own memory.
  constexpr std::int64_t at_once = 1 << 14;
  run_tasks(parallel_, (count + at_once - 1) / at_once, [&](std::size_t task) {
    const std::int64_t start = static_cast<std::int64_t>(task) * at_once;
    const View part{&address, weight.dtype(), {std::min(at_once, count - start)}, {1}, start};
    Reals values = load<double>(part);
    auto bits = split_mix(mix(seed, task));
    // Each value keeps its sign and rough magnitude, so that a variance stays a valid variance. Zeros become small
    // positive values, because a bias of zeros would hide many errors.
    for (Eigen::Index i = 0; replaces && i < values.size(); ++i) {
      const double change = signed_uniform(bits) / 4;
      values[i] = values[i] == 0 ? std::abs(change) / 4 : values[i] * (0.75 + change);
    }
    add_jitter({values.data(), static_cast<std::size_t>(values.size())}, sampling_, mix(seed, start));
    store(values, part);
  });
  return data = storage.bytes();
}

}  // namespace weft::inline v1::detail
