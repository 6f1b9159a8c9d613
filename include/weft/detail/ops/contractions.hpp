// Sums of products over labelled dimensions. The equation of `einsum` gives the labels, and the other ops here imply
// them.
#pragma once

#include "weft/detail/ir/inference.hpp"
#include "weft/detail/ops/common.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/ir/batch.hpp"

namespace weft::inline v1::detail {

/// A label for each dimension of the operands and of the result. Dimensions with the same label share one index, and a
/// label that the result lacks is summed over.
struct Contraction {
  std::vector<Dims> operands;
  Dims result;
};

inline Dims labels_from(std::int64_t first, std::int64_t count) {
  Dims labels(count);
  std::iota(labels.begin(), labels.end(), first);
  return labels;
}

/// Returns the labels of one term of an equation, in which an ellipsis stands for `elided` dimensions. The label of a
/// letter is its character code. The labels of an ellipsis count back from -1, because its dimensions broadcast from
/// the right.
inline Result<Dims> einsum_labels(std::string_view term, std::int64_t elided) {
  Dims labels;
  for (std::size_t at = 0; at < term.size(); ++at) {
    if (term.substr(at).starts_with("...") && elided >= 0) {
      std::ranges::copy(labels_from(-elided, elided), std::back_inserter(labels));
      elided = -1;
      at += 2;
    } else if (is_letter(term[at]) && term[at] != '_') {
      labels.push_back(term[at]);
    } else {
      return invalid("the term {} is malformed", quote(term));
    }
  }
  return labels;
}

inline Result<Contraction> parse_einsum(std::string equation, const Dims& ranks) {
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow) + ",";
  if (std::ranges::count(terms, ',') != std::ssize(ranks)) return invalid("the equation needs a term for each operand");
  Contraction found;
  std::map<std::int64_t, int> counts;
  for (std::size_t start = 0; const std::int64_t rank : ranks) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    WEFT_ASSIGN(found.operands.emplace_back(), einsum_labels(term, rank - std::ranges::count_if(term, is_letter)));
    if (std::ssize(found.operands.back()) != rank)
      return invalid("the term {} does not fit rank {}", quote(term), rank);
    for (const std::int64_t label : found.operands.back()) ++counts[label];
  }
  if (arrow == std::string::npos) {
    for (const auto& [label, count] : counts) {
      if (label < 0 || count == 1) found.result.push_back(label);
    }
    return found;
  }
  const std::int64_t elided = counts.empty() ? 0 : std::max<std::int64_t>(-counts.begin()->first, 0);
  WEFT_ASSIGN(found.result, einsum_labels(equation.substr(arrow + 2), elided));
  for (const std::int64_t label : found.result) {
    if (counts.erase(label) == 0) return invalid("the result repeats a letter, or has a letter that no operand has");
  }
  return found;
}

inline Result<Contraction> parse_tensordot(const Arg::List& left, const Arg::List& right, const Dims& ranks) {
  Contraction found{{labels_from(0, ranks[0]), labels_from(ranks[0], ranks[1])}, labels_from(0, ranks[0] + ranks[1])};
  if (left.size() != right.size()) return invalid("the lists of dimensions differ in length");
  for (std::size_t i = 0; i < left.size(); ++i) {
    const auto a = left[i].value_or<std::int64_t>(0), b = right[i].value_or<std::int64_t>(0);
    std::erase_if(found.result, [&](std::int64_t label) { return label == a || label == ranks[0] + b; });
    found.operands[1][b] = a;
  }
  return found;
}

/// Returns the labels of a call of one of this file's ops. `args` must be normalised, and `ranks` holds the ranks of
/// the tensors in `args`.
inline Result<Contraction> contraction_of(const OpDef& op, const std::vector<Arg>& args, const Dims& ranks) {
  if (op.name == "aten.einsum") return parse_einsum(args[0].value_or(std::string()), ranks);
  if (op.name == "aten.tensordot") return parse_tensordot(args[2].items(), args[3].items(), ranks);
  return parse_einsum(op.name == "aten.mv" ? "ij,j" : op.name == "aten.outer" ? "i,j" : "i,i", ranks);
}

inline Status infer_contraction(Call& call) {
  const std::vector<const TensorMeta*>& operands = call.tensors();
  Dims ranks;
  for (const TensorMeta* operand : operands) {
    if (operand->dtype != call.self().dtype || !is_floating(operand->dtype))
      return unsupported("the operands are not floats of one dtype");
    ranks.push_back(operand->rank());
  }
  if (operands.size() < 2) return unsupported("with only one operand, the result may be a view");
  for (const auto& [name, rank] : {std::pair{"dims_self", ranks[0]}, {"dims_other", ranks[1]}}) {
    if (rank == 0 && !call.arg(name).items().empty()) return unsupported("an operand has no dimensions");
    WEFT_TRY(call.dims(name, rank));
  }
  WEFT_ASSIGN(const Contraction labels, contraction_of(call.op(), call.args(), ranks));
  const bool broadcasts = call.op().name == "aten.einsum" || call.op().name == "aten.tensordot";
  std::map<std::int64_t, Sizes> extents;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    for (std::int64_t d = 0; d < ranks[i]; ++d) {
      Sizes& extent = extents[labels.operands[i][d]];
      if (!broadcasts && !extent.empty() && sizes_conflict(extent, {operands[i]->size(d)}))
        return invalid("the lengths {} and {} differ", to_string(extent[0]), to_string(operands[i]->size(d)));
      WEFT_ASSIGN(extent, broadcast(extent, {operands[i]->size(d)}));
    }
  }
  Sizes sizes;
  for (const std::int64_t label : labels.result) sizes.push_back(extents[label][0]);
  TensorMeta meta = contiguous_tensor(call.self().dtype, std::move(sizes), call.device());
  // The result's strides depend on how ATen decomposes the call into matrix products.
  if (meta.rank() > 1) meta.layout.reset();
  return call.result(std::move(meta));
}

/// einsum("ij,jk->ik", a_i, b_i) = einsum("nij,njk->nik", stack(a), stack(b))[i], and likewise for the other ops
inline void batch_contraction(Batch& batch) {
  const Node first = batch.first();
  Dims ranks;
  for (const Value operand : first.operands()) ranks.push_back(operand.rank());
  const Contraction labels = *contraction_of(first.op(), first.args(), ranks);  // Inference has parsed the call.
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXY";
  std::map<std::int64_t, std::size_t> numbers;
  const auto term = [&](const Dims& dims, std::optional<std::int64_t> axis) {
    std::string text;
    for (const std::int64_t label : dims)
      text += letters[numbers.try_emplace(label, numbers.size()).first->second % letters.size()];
    return axis ? text.insert(*axis, "Z") : text;
  };
  Values operands;
  std::string equation;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const Bundle x = batch.bundle(batch.operands(i));
    if (!batch.builder().ok()) return;
    operands.push_back(x.value);
    equation += (i > 0 ? "," : "") + term(labels.operands[i], x.axis);
  }
  if (numbers.size() > letters.size())
    return batch.decline(unsupported("the equation has no letter left for the members"));
  batch.result(
      {batch.builder()("aten.einsum", {equation + "->" + term(labels.result, 0), operands, first.arg("path")}), 0});
}

inline void add_contraction_ops(OpTable& table) {
  for (const char* schema :
       {"einsum(str equation, Tensor[] tensors, int[]? path=None)",
        "tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other)", "mv(Tensor self, Tensor vec)",
        "dot(Tensor self, Tensor tensor)", "vdot(Tensor self, Tensor other)"})
    table.add(fmt::format("aten.{}", schema),
              {.infer = infer_contraction, .family = OpFamily::reduction, .batch = {batch_contraction}});
  table.add("aten.outer(Tensor self, Tensor vec2)", {.infer = infer_contraction,
                                                     .family = OpFamily::reduction,
                                                     .is_exact = every_call,
                                                     .batch = {batch_contraction}});
}

}  // namespace weft::inline v1::detail
