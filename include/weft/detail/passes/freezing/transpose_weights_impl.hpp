#pragma once

#include "weft/detail/passes/freezing/folder.hpp"
#include "weft/passes/freezing/transpose_weights.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Returns whether `node` is a `linear` that would be faster with its weight stored column by column.
inline bool prefers_columns(Node node) {
  // With smaller weights or more rows, the two orders are measured to be equally fast.
  constexpr double large_bytes = 1 << 16;
  constexpr std::int64_t many_rows = 128;
  const Value w = node.operand(1);
  if (node.op().family != OpFamily::gemm || !w.input() || w.input()->kind != InputKind::constant ||
      !node.is("aten.linear") || w.rank() != 2 || estimated_bytes(w) < large_bytes)
    return false;
  const Sizes& sizes = node.operand(0).sizes();
  return w.dtype() == DType::f32 && w.meta().device == Device{} && is_contiguous(w.meta()) && w.size(0) != 1 &&
         w.size(1) != 1 && !surely(less_equal(many_rows, product(Sizes(sizes.begin(), sizes.end() - 1)))) &&
         !is_quantized(node);
}

/// linear(x, w) = linear(x, contiguous(wᵀ)ᵀ)
inline void transpose_weight(Node node, Rewrite& rw, const Evaluator* evaluator) {
  const Value w = node.operand(1);
  if (!rw.is_constant(w) || rw.is_constant(node)) return;
  ReleasedWeights released(rw.storage());
  released.drop_read(w);
  if (released.bytes() < estimated_bytes(w)) return rw.decline("{} would be stored twice", describe(w));
  SharedConstants shared;
  const Value columns = rw.transpose(rw.contiguous_copy(rw.transpose(w, 0, 1)), 0, 1);
  const Value stored = Folder(rw, evaluator, shared)(columns, origin_name(w) + ".by_columns");
  if (stored.input()) rw.replace(node, rw.linear(node.operand(0), stored, node.operand(2)));
}

}  // namespace detail

WEFT_INLINE Pass transpose_weights() {
  const auto run = [](PassContext& pass) {
    // A host that builds its own graph runs it without PyTorch, and may expect folded weights to be contiguous.
    const bool is_from_archive = pass.rewriter.graph().metadata().contains("pt2.fields");
    if (!is_from_archive || !pass.evaluator || !detail::is_for_eager(pass) || pass.rewriter.is_subgraph())
      return Status();
    std::vector<Node> layers;
    for (Node node = pass.rewriter.graph().first_node(); node; node = node.next()) {
      if (detail::prefers_columns(node)) layers.push_back(node);
    }
    for (const Node node : layers)
      pass.rewriter.attempt({&node, 1}, [&](Rewrite& rw) { detail::transpose_weight(node, rw, pass.evaluator); });
    return Status();
  };
  return {"transpose_weights", Stage::freezing, "stores large folded weights column by column, for a CPU", run};
}

}  // namespace weft::inline v1::passes
