// Folds the chain of constant steps after a layer into its weight and bias. The whole chain is computed in f64, and
// each new number is rounded once.
#pragma once

#include <unordered_map>

#include "weft/ops/scale.hpp"
#include "weft/passes/freezing/channel_steps.hpp"
#include "weft/passes/freezing/folder.hpp"
#include "weft/passes/freezing/representable.hpp"

namespace weft::inline v1 {
namespace detail {

class LayerFolder {
 public:
  LayerFolder(PassContext& pass, StepKinds kinds) : pass_(pass), kinds_(kinds) {}

  Status run() {
    for (const Node node : pass_.rewriter.graph().nodes()) {
      const std::optional<Layer> layer = node.is_placed() ? layer_of(node) : std::nullopt;
      if (!layer) continue;
      std::optional<std::pair<Key, Parameters>> made;
      const auto rule = [&](Rewrite& rw) { made = fold(rw, *layer); };
      if (pass_.rewriter.attempt({&node, 1}, rule) && made) folded_.insert_or_assign(made->first, made->second);
    }
    return {};
  }

 private:
  struct Parameters {
    Value weight, bias;
  };
  struct Hash {
    std::size_t operator()(const Key& key) const { return key.hash(); }
  };

  std::optional<std::pair<Key, Parameters>> fold(Rewrite& rw, const Layer& layer) {
    const ChannelSteps steps(rw, layer, kinds_);
    const auto is_norm = [](const ChannelStep& step) { return is_batch_norm(step.node); };
    const bool has_work = kinds_.batch_norms ? std::ranges::any_of(steps, is_norm) : !steps.empty();
    const Status status = has_work ? check_layer(rw, layer) : unsupported("{}", steps.objection());
    if (!status) {
      // What arithmetic alone objects to is for `binary_folding` to report.
      const bool is_news = has_work || (kinds_.batch_norms ? steps.stops_at_norm() : !steps.objection().empty());
      if (is_news) rw.decline("{}", status.error().message);
      return std::nullopt;
    }
    Key key = key_of(layer, steps);
    const auto earlier = folded_.find(key);
    const bool is_repeated = earlier != folded_.end() && earlier->second.weight.is_defined() &&
                             (!earlier->second.bias || earlier->second.bias.is_defined());
    const Parameters parameters = is_repeated ? earlier->second : new_parameters(rw, layer, steps);
    const Value last = steps.back().node.result();
    rw.replace(last, reshape_to(rw, with_parameters(rw, layer, parameters.weight, parameters.bias), last.sizes()));
    return std::pair(std::move(key), parameters);
  }

  static Status check_layer(const Rewrite& rw, const Layer& layer) {
    if (!rw.contract().may_reassociate) return unsupported("it would reassociate products");
    for (const Value parameter : {layer.weight, layer.bias}) {
      if (parameter && !rw.is_constant(parameter)) return unsupported("{} is not constant", describe(parameter));
    }
    return {};
  }

  /// All that the new parameters depend on, so that a layer that is called twice is folded once.
  static Key key_of(const Layer& layer, const ChannelSteps& steps) {
    Key key(layer.node.op().name, layer.weight, layer.bias, layer.axis, layer.groups,
            layer.product ? layer.product->beta : 1);
    for (const auto& [node, input] : steps) {
      if (is_reshape(node)) continue;
      std::vector<Arg> args = node.args();
      std::ranges::replace(args, Arg(input), Arg());
      key.add(node.op().name).add(Arg(std::move(args)));
    }
    return key;
  }

  Parameters new_parameters(Rewrite& rw, const Layer& layer, const ChannelSteps& steps) {
    ChannelMap map(rw, DType::f64, layer.weight.meta().device);
    steps.apply(rw, map);
    Folder folded(rw, pass_.evaluator, shared_);
    const std::string weight_name = origin_name(layer.weight) + ".folded";
    const std::string bias_name = layer.bias ? origin_name(layer.bias) + ".folded" : weight_name + "_bias";
    Value weight = layer.weight;
    if (map.scale()) {
      const Value factor = weight_factor(rw, layer, map.scale());
      weight = folded(rw("weft.scale", {layer.weight, factor}), weight_name);
      // A host's evaluator or folder may know ATen alone.
      if (!weight.input()) weight = folded(scale_in_aten(rw, layer.weight, factor), weight_name);
      check_finite(rw, weight);
      if (weight.dtype() == DType::f16) {
        const Bytes flag = rw.data(folded(has_vanishing_channel(rw, layer, factor), "flag"));
        if (!flag || *flag.data() != std::byte{0}) rw.decline("a folded channel is too small for f16");
      }
    }
    const Value bias = folded(mapped_bias(rw, layer, map), bias_name);
    if (bias) check_finite(rw, bias);
    return {folded(oriented_weight(rw, layer, weight), weight_name), bias};
  }

  /// Only f16 has so little range that ordinary weights can leave it.
  static void check_finite(Rewrite& rw, Value folded) {
    const Bytes data = rw.ok() ? rw.data(folded) : Bytes();
    const bool is_narrow = folded.dtype() == DType::f16;
    if (!data && is_narrow) rw.decline("without the data, it cannot be shown that the folded values fit f16");
    if (data && !all_finite(data, folded.dtype())) rw.decline("a folded value is not finite");
  }

  PassContext& pass_;
  StepKinds kinds_;
  SharedConstants shared_;
  std::unordered_map<Key, Parameters, Hash> folded_;
};

inline Pass layer_folding_pass(std::string name, Stage stage, std::string description, StepKinds kinds) {
  return {.name = std::move(name),
          .stage = stage,
          .description = std::move(description),
          .run = [kinds](PassContext& pass) { return LayerFolder(pass, kinds).run(); },
          .hides_private_writes = true};
}

inline Pass conv_bn_pass(bool takes_arithmetic) {
  return layer_folding_pass("fuse_conv_bn", Stage::pre_grad,
                            "folds an eval batch norm into a constant convolution or linear",
                            {.batch_norms = true, .arithmetic = takes_arithmetic});
}

}  // namespace detail

namespace passes {

inline Pass fuse_conv_bn() { return detail::conv_bn_pass(false); }

inline Pass binary_folding() {
  return detail::layer_folding_pass("binary_folding", Stage::freezing,
                                    "folds add, sub, mul and div by constants into a constant convolution or linear",
                                    {.arithmetic = true});
}

}  // namespace passes
}  // namespace weft::inline v1
