#include "io/onnx/skeleton.hpp"

#include "io/onnx/origins.hpp"

namespace weft::inline v1::detail::onnx {

Skeleton::Skeleton(const proto::GraphProto& source, Emitter& emit) : source_(source), emit_(emit) {
  for_each_own_name(source_, [&](const std::string& name) { emit_.reserve(name); });
  for_each_inner_name(source_,
                      [&](const std::string& name) { emit_.reserve(*emit_.draft().inner_names.insert(name).first); });
  for (int i = 0; i < source_.node_size(); ++i) {
    for (const std::string& name : source_.node(i).output()) producers_[name] = i;
  }
  for (const proto::TensorProto& tensor : source_.initializer()) initializers_[tensor.name()] = &tensor;
}

void Skeleton::add_input(Value input, const std::string& declared) {
  const Input& own = *input.input();
  const std::optional<std::string> origin = origin_of(input);
  const std::string name = declared.empty() && origin && own.kind != InputKind::constant ? *origin : declared;
  if (!name.empty()) names_[input] = tensors_[name] = name;
  if (!origin || !own.data) return;
  const std::size_t bytes = is_custom(input.dtype()) ? own.data.size() : storage_bytes(input.meta());
  emit_.draft().data[weight_key(*origin)] = own.data.slice(0, bytes);
}

std::string Skeleton::input_tensor(Value input) {
  if (!names_.get(input).empty()) return names_.get(input);
  const std::optional<std::string> origin = origin_of(input);
  return origin && define(*origin) ? tensors_.at(*origin) : "";
}

bool Skeleton::has_data(const proto::TensorProto& tensor) {
  const std::string* key = external_entry(tensor, "location");
  return !is_external(tensor) || (key && emit_.draft().data.contains(*key));
}

bool Skeleton::may_define(const proto::NodeProto& node, int input) const {
  const std::string& op = node.op_type();
  const auto producer = producers_.find(node.input(input));
  const bool is_computed = producer != producers_.end() && source_.node(producer->second).op_type() != "Constant";
  return !node.input(input).empty() &&
         !(is_computed && (op == "Shape" || op == "Size" || (op == "CastLike" && input == 1)));
}

bool Skeleton::define(const std::string& wanted) {
  std::unordered_set<std::string_view> open;
  for (std::vector<const std::string*> pending{&wanted}; !pending.empty();) {
    const std::string& name = *pending.back();
    const auto producer = producers_.find(name);
    if (tensors_.contains(name) || lost_.contains(name)) {
      pending.pop_back();
    } else if (producer == producers_.end()) {
      const auto initializer = initializers_.find(name);
      if (initializer != initializers_.end() && has_data(*initializer->second)) tensors_[name] = name;
      if (!tensors_.contains(name)) lost_.insert(name);
    } else if (const proto::NodeProto& node = source_.node(producer->second); open.insert(name).second) {
      for (int i = 0; i < node.input_size(); ++i) {
        if (may_define(node, i) && !open.contains(node.input(i))) pending.push_back(&node.input(i));
      }
    } else if (!copy_node(producer->second)) {
      lost_.insert(name);
    }
  }
  return tensors_.contains(wanted);
}

bool Skeleton::copy_node(int index) {
  proto::NodeProto node = source_.node(index);
  bool can_copy = std::ranges::all_of(node.attribute(), [&](const auto& each) { return has_data(each.t()); });
  for_each_use(node, [&](std::string& name) {
    const auto found = tensors_.find(name);
    can_copy &= found != tensors_.end();
    if (can_copy) name = found->second;
  });
  if (!can_copy) return false;
  for (const std::string& name : node.output()) tensors_.try_emplace(name, name);
  if (copied_.insert(index).second) emit_.copy(node, index);
  return true;
}

bool Skeleton::write_as_read(Node node) {
  const std::optional<Origin> origin = origin_of(node);
  if (!origin || origin->node < 0 || origin->node >= source_.node_size()) return false;
  const proto::NodeProto& source = source_.node(origin->node);
  if (std::cmp_less(source.output_size(), node.result_count())) return false;
  for (const auto& [name, value] : origin->leaves) {
    std::string tensor = emit_.tensor(value);
    tensors_[name] = std::move(tensor);
  }
  for (int i = 0; i < source.input_size(); ++i) {
    if (may_define(source, i)) define(source.input(i));
  }
  if (!copy_node(origin->node)) return false;
  for (std::size_t i = 0; i < node.result_count(); ++i) emit_.bind(node.result(i), source.output(static_cast<int>(i)));
  return true;
}

bool Skeleton::write_carried(Node node) {
  const auto index = node.arg("node").value_or<std::int64_t>(-1);
  if (index < 0 || index >= source_.node_size()) return false;
  const proto::NodeProto& source = source_.node(static_cast<int>(index));
  const Arg inputs = node.arg("inputs"), captures = node.arg("captures");
  const Names captured = captured_names(source);
  Names results(source.output().begin(), source.output().end());
  std::erase(results, "");
  if (carried_name(source) != node.op().name || std::ssize(inputs.items()) != source.input_size() ||
      captures.items().size() != captured.size() || results.size() != node.result_count() ||
      !copied_.insert(static_cast<int>(index)).second)
    return false;

  proto::NodeProto copy = source;
  for (int i = 0; i < source.input_size(); ++i) copy.set_input(i, emit_.tensor(inputs.items()[i].value_or(Value())));
  std::unordered_map<std::string, std::string> outer;
  for (std::size_t i = 0; i < captured.size(); ++i) {
    const std::string tensor = emit_.tensor(captures.items()[i].value_or(Value()));
    const bool may_be_hidden = tensor != captured[i] && emit_.draft().inner_names.contains(tensor);
    outer[captured[i]] = may_be_hidden ? emit_("Identity", {tensor}) : tensor;
  }
  for_each_capture(copy, [&](std::string& name) { name = outer.at(name); });
  emit_.copy(copy, static_cast<int>(index));
  for (std::size_t i = 0; i < results.size(); ++i) {
    emit_.bind(node.result(i), tensors_[results[i]] = results[i]);
    if (node.effects().ordered) emit_.draft().kept.push_back(results[i]);
  }
  return true;
}

}  // namespace weft::inline v1::detail::onnx
