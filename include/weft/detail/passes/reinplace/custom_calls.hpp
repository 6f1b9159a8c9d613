// The in-place form of `auto_functionalized` and `auto_functionalized_v2`.
//
// A functional graph wraps each call of a mutating custom op in one of these nodes. The wrapper copies the tensors that
// the op writes, calls the op on the copies, and returns the copies after the op's own results. The in-place form is
// the direct call of the op.
//
// `auto_functionalized_v2` copies the tensors in `_all_bases`. Extra arguments, called descriptors here, give each
// written argument as a view of one of those bases. The older `auto_functionalized` copies the written arguments
// themselves, and does not say which arguments they are.
#pragma once

#include "weft/detail/passes/reinplace/forms.hpp"
#include "weft/detail/support/scanner.hpp"
#include "weft/passes/reinplace/scatters.hpp"

namespace weft::inline v1::passes::detail {

using weft::detail::quote;
using weft::detail::Scanner;

/// The names of the arguments that each op writes.
using WrittenArguments = std::map<std::string, std::vector<std::string>, std::less<>>;

/// Parses the option `written_arguments`, such as "lib.scale_into(out), lib.swap(a, b)".
inline Result<WrittenArguments> parse_written_arguments(std::string_view text) {
  WrittenArguments written;
  Scanner in(text);
  while (in.ok() && !in.at_end()) {
    std::vector<std::string>& names = written[in.name()];
    in.expect("(");
    in.list(")", [&] { names.push_back(in.name()); });
    in.eat(",");
  }
  WEFT_TRY(in.status());
  return written;
}

/// Decodes the arguments of one wrapper node, and builds the direct call.
class CustomCall {
 public:
  /// Returns nothing unless the node is a wrapper, and the wrapped op has a name and is not itself a higher-order op.
  static std::optional<CustomCall> of(Node node) {
    const bool is_wrapper =
        node.op().name == "higher_order.auto_functionalized" || node.op().name == "higher_order.auto_functionalized_v2";
    if (!is_wrapper || node.effects().writes || node.op().params.empty()) return std::nullopt;
    CustomCall call(node);
    return call.name_.empty() || call.name_.starts_with("higher_order.") ? std::nullopt
                                                                         : std::optional(std::move(call));
  }

  /// Returns the in-place form of the call, or an error that says why the wrapper must stay.
  Result<InPlaceForm> form(const WrittenArguments& declared) && {
    WEFT_TRY(node_.op().name.ends_with("_v2") ? read_descriptors() : find_written(declared));
    if (updates_.size() > node_.result_count()) return invalid("the call copies more tensors than it has results");
    for (std::size_t i = 0; i < updates_.size(); ++i) {
      updates_[i].result = node_.result(node_.result_count() - updates_.size() + i);
      if (!updates_[i].result.is_tensor() || !node_.operand(updates_[i].operand).is_tensor())
        return unsupported("the call copies a value that is not a tensor");
    }
    return InPlaceForm{updates_, [self = *this](Rewrite& rw, const InPlaceCall& call) { self.build(rw, call); }};
  }

 private:
  /// A tensor that the op writes: the target of an update, or a view of that target.
  struct Written {
    /// An index into `updates_`, or nothing if the argument is `None`.
    std::optional<std::size_t> update{};
    /// The view of the target. Its op is null if the op is given the target itself.
    ViewStep view{};
  };
  struct WrittenArgument {
    std::string name;
    bool is_list = false;
    std::vector<Written> items{};
  };

  explicit CustomCall(Node node)
      : node_(node), args_(node.args()), starts_(operand_starts(args_)), is_passed_through_(args_.size(), true) {
    // In a graph from an archive, the wrapped op is still in the archive's notation, so its name is extracted.
    constexpr std::string_view prefix = "torch.ops.", default_overload = ".default";
    name_ = args_[0].get<Foreign>() ? args_[0].get<Foreign>()->text : args_[0].value_or(std::string());
    if (const std::size_t start = name_.find(prefix); start != std::string::npos)
      name_ = name_.substr(start + prefix.size(), name_.find('"', start) - start - prefix.size());
    if (name_.ends_with(default_overload)) name_.resize(name_.size() - default_overload.size());
    is_passed_through_[0] = false;
    for (std::size_t p = 0; p < args_.size(); ++p) positions_.emplace(node.op().params[p].name, p);
  }

  /// Returns the wrapper's argument with this name, or null if there is none. The argument is then no longer passed
  /// through to the wrapped op.
  const Arg* take_argument(const std::string& name) {
    const auto found = positions_.find(name);
    if (found == positions_.end()) return nullptr;
    is_passed_through_[found->second] = false;
    return &args_[found->second];
  }

  /// Reads the descriptors of one written tensor, whose names start with `prefix`, and adds the tensor's region to the
  /// update of its base.
  Result<Written> read_view(const std::string& prefix) {
    const Arg* base = take_argument(prefix + "_base_index");
    if (base && base->is_none()) return Written{};
    const auto index = static_cast<std::size_t>(base ? base->value_or<std::int64_t>(-1) : -1);
    if (index >= updates_.size()) return invalid("{}_base_index is not an index into _all_bases", prefix);
    Written written{index};
    const auto read_step = [&](std::string_view op, const std::array<const char*, 3>& suffixes) {
      if (!positions_.contains(prefix + suffixes.back())) return;
      written.view.op = node_.context().find_op(op);
      for (const char* suffix : suffixes) {
        const Arg* arg = take_argument(prefix + suffix);
        written.view.args.push_back(arg ? *arg : Arg());
      }
    };
    take_argument(prefix + "_alias");
    read_step("aten.as_strided", {"_size", "_stride", "_storage_offset"});
    if (!written.view.op) read_step("aten.slice.Tensor", {"_slice_dim", "_slice_start", "_slice_end"});

    const Value target = node_.operand(updates_[index].operand);
    const std::optional<TensorMeta> region = written.view.op ? written.view.result_meta(target) : target.meta();
    if (!region) return unsupported("cannot tell what {} views", quote(prefix.substr(1)));
    if (written.view.op && written.view.op->layout_use == LayoutUse::addresses && !contains(target.meta(), *region))
      return unsupported("{} may lie outside {}", quote(prefix.substr(1)), describe(target));
    updates_[index].regions.push_back(*region);
    return written;
  }

  /// Reads the descriptors of a written list of tensors. A `length` of `None` means that the argument is `None`.
  Status read_list(const std::string& name, const Arg& length) {
    WrittenArgument list{name, !length.is_none(), std::vector<Written>(length.is_none() ? 1 : 0)};
    for (std::int64_t i = 0; i < length.value_or<std::int64_t>(0); ++i) {
      WEFT_ASSIGN(list.items.emplace_back(), read_view(fmt::format("_{}_{}", name, i)));
    }
    written_.push_back(std::move(list));
    return {};
  }

  /// Finds the updates and the written arguments of `auto_functionalized_v2`. Lists are read first, because the
  /// descriptors of their items look like the descriptors of single tensors.
  Status read_descriptors() {
    const std::optional<std::size_t> bases = node_.op().param_index("_all_bases");
    if (!bases) return invalid("the call has no argument _all_bases");
    is_passed_through_[*bases] = false;
    for (std::size_t i = starts_[*bases]; i < starts_[*bases + 1]; ++i) {
      if (!node_.operand(i).is_tensor()) return unsupported("an item of _all_bases is not a strided tensor");
      updates_.push_back({i});
    }
    for (const std::string_view suffix : {"_length", "_base_index"}) {
      for (std::size_t p = 0; p < args_.size(); ++p) {
        const std::string& key = node_.op().params[p].name;
        if (!is_passed_through_[p] || !key.starts_with('_') || !key.ends_with(suffix) ||
            key.size() <= suffix.size() + 1)
          continue;
        const std::string name = key.substr(1, key.size() - suffix.size() - 1);
        if (suffix == "_length") {
          WEFT_TRY(read_list(name, *take_argument(key)));
        } else {
          WEFT_ASSIGN(const Written view, read_view("_" + name));
          written_.push_back({name, false, {view}});
        }
      }
    }
    return {};
  }

  /// Whether the results just before the index `end` could be copies of the operands of argument `param`, judging by
  /// their types.
  bool is_returned_before(std::size_t param, std::size_t end) const {
    const std::size_t count = starts_[param + 1] - starts_[param];
    for (std::size_t i = 0; i < count && count <= end; ++i) {
      const Value operand = node_.operand(starts_[param] + i);
      const Value result = node_.result(end - count + i);
      const auto may_be_equal = [](Size a, Size b) { return possibly(equal(a, b)); };
      if (!operand.is_tensor() || !result.is_tensor() || operand.dtype() != result.dtype() ||
          !std::ranges::equal(operand.sizes(), result.sizes(), may_be_equal))
        return false;
    }
    return count > 0 && count <= end;
  }

  /// Deduces the written arguments from the types of the last results, which are copies of those arguments, in order.
  /// Fails unless exactly one choice of arguments fits.
  Result<std::vector<std::string>> deduce_written() const {
    struct Choice {
      std::size_t results_left;
      std::vector<std::string> names;
    };
    constexpr std::size_t enough = 3;
    std::vector<Choice> choices{{node_.result_count(), {}}};
    for (std::size_t p = args_.size(); p-- > 1 && choices.size() < enough;) {
      for (std::size_t c = choices.size(); c-- > 0;) {
        if (!is_returned_before(p, choices[c].results_left)) continue;
        Choice longer{choices[c].results_left - (starts_[p + 1] - starts_[p]), choices[c].names};
        longer.names.push_back(node_.op().params[p].name);
        choices.push_back(std::move(longer));
      }
    }
    // The first choice is the empty one. It is plausible only if an optional tensor or a list is left out, because the
    // op may then write nothing at all.
    const bool may_write_nothing =
        std::ranges::any_of(args_, [](const Arg& arg) { return arg.is_none() || arg == Arg(Arg::List()); });
    if (choices.size() == 2 && !may_write_nothing) return choices[1].names;
    return unsupported("the graph does not say which arguments {} writes; name them in the option written_arguments",
                       name_);
  }

  /// Returns the names of the written arguments: from the option, else from the registered op, else by deduction.
  Result<std::vector<std::string>> written_names(const WrittenArguments& declared) const {
    if (const auto found = declared.find(name_); found != declared.end()) return found->second;
    const OpDef* op = node_.context().find_op(name_);
    if (!op) return deduce_written();
    std::vector<std::string> names;
    for (const Param& param : op->params) {
      if (param.written) names.push_back(param.name);
    }
    return names;
  }

  /// Finds the updates and the written arguments of the older `auto_functionalized`.
  Status find_written(const WrittenArguments& declared) {
    WEFT_ASSIGN(const std::vector<std::string> names, written_names(declared));
    for (const std::string& name : names) {
      if (!take_argument(name)) return invalid("{} has no argument {}", name_, quote(name));
    }
    for (std::size_t p = 1; p < args_.size(); ++p) {
      if (is_passed_through_[p]) continue;
      WrittenArgument& argument =
          written_.emplace_back(WrittenArgument{node_.op().params[p].name, args_[p].get<Arg::List>() != nullptr});
      std::size_t operand = starts_[p];
      args_[p].for_each_leaf([&](const Arg& leaf) {
        argument.items.push_back({leaf.get<Value>() ? std::optional(updates_.size()) : std::nullopt});
        if (leaf.get<Value>()) updates_.push_back({operand++});
      });
    }
    return {};
  }

  /// Replaces the wrapper with the direct call, and clones each target that is not updated in place.
  void build(Rewrite& rw, const InPlaceCall& call) const {
    Values targets;
    for (std::size_t i = 0; i < updates_.size(); ++i) {
      const Value target = call.operands[updates_[i].operand];
      // The op and the descriptors rely on the target's strides and offset, so a clone must have the same layout.
      if (!call.in_place[i] && rw.ok() && !(is_dense(target.meta()) && target.meta().layout->offset == 0))
        return rw.decline("{} must be copied, and a clone would have different strides or a different offset",
                          describe(target));
      targets.push_back(call.in_place[i] ? target : rw.clone(target));
    }
    const std::vector<Arg> given = call.args_of(node_);
    CallArgs args;
    for (std::size_t p = 0; p < given.size(); ++p) {
      if (is_passed_through_[p]) args.emplace_back(node_.op().params[p].name, given[p]);
    }
    UnknownEffects effects{.writes = false, .aliases = false};
    for (const auto& [name, is_list, items] : written_) {
      Arg::List views;
      for (const auto& [update, view] : items) {
        const Value base = update ? targets[*update] : Value();
        views.emplace_back(view.op ? rw(view.op->name, view.call_args(base)) : base);
      }
      args.emplace_back(name, is_list ? Arg(std::move(views)) : views[0]);
      effects.written.push_back(name);
    }
    std::vector<Type> types;
    for (std::size_t i = 0; i + targets.size() < node_.result_count(); ++i) types.push_back(node_.result(i).type());
    const Node direct = node_.context().find_op(name_) ? rw.node(name_, std::move(args))
                                                       : rw.unknown(name_, std::move(args), types, effects);
    if (!direct) return;
    Values results = direct.results();
    results.insert(results.end(), targets.begin(), targets.end());
    rw.replace(node_, results);
  }

  Node node_;
  std::vector<Arg> args_;
  std::vector<std::size_t> starts_;
  /// For each argument of the wrapper, whether the direct call gets that argument unchanged.
  std::vector<bool> is_passed_through_;
  /// The index of each parameter by name. Each item of a written list adds several parameters, so a linear search would
  /// be quadratic.
  std::map<std::string_view, std::size_t> positions_;
  std::string name_;
  std::vector<InPlaceUpdate> updates_;
  std::vector<WrittenArgument> written_;
};

}  // namespace weft::inline v1::passes::detail
