// Folds the chain of constant steps after each layer into the layer's weight and bias. The whole chain is computed in
// f64, and each new number is rounded once.
#pragma once

#include "weft/detail/passes/conv_bn/channel_steps.hpp"
#include "weft/detail/passes/conv_bn/representable.hpp"
#include "weft/detail/passes/freezing/folder.hpp"

namespace weft::inline v1::passes::detail {

/// One run of `fuse_conv_bn` or `binary_folding` over a graph. The two passes differ only in their `StepKinds`.
class LayerFolder {
 public:
  LayerFolder(PassContext& pass, StepKinds kinds) : pass_(pass), kinds_(kinds) {}

  Status run() {
    WEFT_ASSIGN(const std::vector<Node> nodes, candidates());
    if (pass_.evaluator) WEFT_TRY(allocate_budget(nodes));
    for (const Node node : nodes) {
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

  /// Returns the layers that have a chain to fold, or a reason to report why they have none. Most layers have neither.
  Result<std::vector<Node>> candidates() const {
    std::vector<Node> found;
    const auto search = [&](Rewrite& rw) {
      for (Node node = rw.graph().first_node(); node; node = node.next()) {
        const std::optional<Layer> layer = layer_of(node);
        if (!layer) continue;
        const ChannelSteps steps(rw, *layer, kinds_);
        if (!steps.empty() || !steps.stop_reason().empty()) found.push_back(node);
      }
    };
    // The preview only provides a `Rewrite` to query. Nothing is built.
    WEFT_TRY(pass_.rewriter.preview(search, [](const Edit&, Rewrite&) {}));
    return found;
  }

  /// Charges every fold to the budget for weights, and records in `too_large_` the layers that do not fit.
  ///
  /// Layers that share a weight are charged together. The weight's memory is released only if all of them are folded,
  /// and each distinct chain needs its own copy of the weight.
  Status allocate_budget(std::span<const Node> nodes) {
    Rewriter& rewriter = pass_.rewriter;
    std::map<ValueId, std::vector<Layer>> by_weight;
    for (const Node node : nodes) {
      const std::optional<Layer> layer = layer_of(node);
      if (layer && rewriter.constness().is_constant(layer->weight))
        by_weight[rewriter.storage().storage_of(layer->weight)].push_back(*layer);
    }
    WeightBudget budget(rewriter.graph(), pass_.weight_limit.bytes);
    for (const auto& [storage, layers] : by_weight) {
      const auto charge = [&, &sharing = layers](Rewrite& rw) {
        const double growth = growth_of(sharing, rw);
        const Status fits = growth == 0 ? Status() : budget.spend(growth);
        for (const Layer& layer : fits ? std::span<const Layer>() : sharing)
          too_large_.emplace(layer.node, fits.error());
      };
      WEFT_TRY(rewriter.preview(charge, [](const Edit&, Rewrite&) {}));
    }
    return {};
  }

  /// Returns the bytes by which the weights would grow if all of `layers` were folded. The result may be negative.
  double growth_of(std::span<const Layer> layers, const Rewrite& rw) const {
    std::unordered_set<Key, Key::Hash> chains;
    ReleasedWeights released(rw.storage());
    double made = 0;
    for (const Layer& layer : layers) {
      const ChannelSteps steps(rw, layer, kinds_);
      if (steps.empty() || !check_layer(rw, layer, steps)) continue;
      const bool scales = steps.scales();
      const auto bias_bytes = static_cast<double>(item_size(layer.weight.dtype())) * estimated(layer.channels());
      if (chains.insert(key_of(layer, steps)).second)
        made += (scales ? estimated_bytes(layer.weight) : 0) +
                std::max(bias_bytes, layer.bias ? estimated_bytes(layer.bias) : 0);
      const auto drop_reads = [&](Node node) {
        for (const Value operand : node.operands()) {
          const bool stays = !scales && rw.storage().may_alias(operand, layer.weight);
          if (operand.is_tensor() && rw.is_constant(operand) && !stays) released.drop_read(operand);
        }
      };
      drop_reads(layer.node);
      for (const ChannelStep& step : steps) drop_reads(step.node);
    }
    return made - released.bytes();
  }

  /// layer(x, w, b) * s + t = layer(x, w * s, b * s + t), where s and t describe the whole chain after the layer
  ///
  /// Returns the new parameters with their key, for reuse if the rewrite is committed. Returns none if the layer has no
  /// chain that may be folded.
  std::optional<std::pair<Key, Parameters>> fold(Rewrite& rw, const Layer& layer) {
    const ChannelSteps steps(rw, layer, kinds_);
    Status status = steps.empty() ? unsupported("{}", steps.stop_reason()) : check_layer(rw, layer, steps);
    if (const auto found = too_large_.find(layer.node); status && found != too_large_.end()) status = found->second;
    if (!status) {
      if (!status.error().message.empty()) rw.decline(status.error());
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

  /// Checks that the layer's parameters are constant floats, and that the rounding of the chain's result may change.
  /// `steps` must not be empty.
  static Status check_layer(const Rewrite& rw, const Layer& layer, const ChannelSteps& steps) {
    if (is_quantized(layer.node)) return unsupported("{} is quantised", describe(layer.node));
    for (const Value parameter : {layer.weight, layer.bias}) {
      if (parameter && !rw.is_constant(parameter)) return unsupported("{} is not constant", describe(parameter));
    }
    return rw.may_reassociate(steps.back().node.result());
  }

  /// Returns a key of everything that the new parameters depend on. A layer that is called twice with the same chain
  /// gets the same key, and so is folded only once.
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

  /// Builds the folded weight and bias, and evaluates them if possible. Declines the rewrite if they do not fit their
  /// dtype.
  Parameters new_parameters(Rewrite& rw, const Layer& layer, const ChannelSteps& steps) {
    ChannelMap map(rw, DType::f64, layer.weight.meta().device);
    steps.apply(rw, map);
    Folder folded(rw, pass_.evaluator, shared_);
    const std::string weight_name = origin_name(layer.weight) + ".folded";
    const std::string bias_name = layer.bias ? origin_name(layer.bias) + ".folded" : weight_name + "_bias";
    Value weight = layer.weight;
    if (map.scale()) {
      const Value factor = weight_factor(rw, layer, map.scale());
      const Node scaled = rw.node("weft.scale", {layer.weight, factor});
      weight = folded(scaled.result(), weight_name);
      // If `weft.scale` was not evaluated, lower it, since a host's evaluator or constant folder may know only ATen
      // ops.
      if (scaled && !weight.input()) weight = folded(scaled.op().lower(rw, scaled)[0], weight_name);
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

  /// Declines the rewrite if `folded` holds an infinity or a NaN. A value without data is assumed to be finite unless
  /// it is f16, the only dtype whose range is so small that ordinary weights can overflow it.
  static void check_finite(Rewrite& rw, Value folded) {
    const Bytes data = rw.ok() ? rw.data(folded) : Bytes();
    const bool is_narrow = folded.dtype() == DType::f16;
    if (!data && is_narrow) rw.decline("without the data, it cannot be shown that the folded values fit f16");
    if (data && !all_finite(data, folded.dtype())) rw.decline("a folded value is not finite");
  }

  PassContext& pass_;
  StepKinds kinds_;
  SharedConstants shared_;
  /// The parameters of the folds that have been committed, by `key_of`.
  std::unordered_map<Key, Parameters, Key::Hash> folded_;
  /// The layers whose folds do not fit the budget, each with the reason to report.
  std::map<NodeId, Error> too_large_;
};

}  // namespace weft::inline v1::passes::detail
