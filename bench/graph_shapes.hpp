// Graphs of any size, in shapes that tend to make a pass, the verifier or the executor quadratic.
#pragma once

#include <cstdlib>

#include "weft/ir/builder.hpp"

namespace weft::bench {

inline const TensorMeta square = contiguous_tensor(DType::f32, {8, 8});

/// A builder whose weights are all in one buffer. As with a mapped file, the buffer's pages are touched only if weights
/// are folded.
class Model : public Builder {
 public:
  Model(Graph& graph, std::int64_t nodes) : Builder(graph), weights_(std::calloc(nodes, weight_bytes), std::free) {}

  Value layer(Value x) {
    const std::byte* own = static_cast<const std::byte*>(weights_.get()) + weight_bytes * used_++;
    return linear(x, parameter("w", square, Bytes(own, weight_bytes, weights_)));
  }

  void write_back(Value value, Value target) {
    if (const Status added = mutable_graph().add_output({value, OutputKind::mutation, target}); !added)
      fail(added.error());
  }

 private:
  static constexpr std::size_t weight_bytes = 256;
  std::shared_ptr<void> weights_;
  std::size_t used_ = 0;
};

/// Levels of 32 parallel linears and relus, stacked and summed.
inline Value levels(Model& b, Value x, std::int64_t nodes) {
  for (; nodes >= 66; nodes -= 66) {
    Values parts(32);
    for (Value& part : parts) part = b.relu(b.layer(x));
    x = b("aten.sum.dim_IntList", {b.stack(parts), 0});
  }
  return x;
}

/// A chain, in which every node has the same fusion key as half of the others, but no two nodes are independent.
inline Value chain(Model& b, Value x, std::int64_t nodes) {
  for (; nodes > 0; nodes -= 2) x = b.relu(b.layer(x));
  return x;
}

/// Eight deep towers, each laid out whole before the next, so that every group is spread over the graph.
inline Value interleaved(Model& b, Value x, std::int64_t nodes) {
  Values tops(8, x);
  for (Value& top : tops) {
    for (std::int64_t depth = 0; depth < nodes / 16; ++depth) top = b.relu(b.layer(top));
  }
  return b.cat(tops);
}

/// One value that half of the nodes use, and one node with that many operands.
inline Value fan(Model& b, Value x, std::int64_t nodes) {
  Values parts(nodes / 2);
  for (Value& part : parts) part = b.relu(b.layer(x));
  return b.cat(parts);
}

/// Eight linears, each followed by a chain of views that takes an eighth of the nodes.
inline Value views(Model& b, Value x, std::int64_t nodes) {
  Values tops(8);
  for (Value& top : tops) {
    top = b.layer(x);
    for (std::int64_t i = 0; i < nodes / 32; ++i)
      top = b.transpose(b.reshape(b.unsqueeze(b.reshape(top, {8, 2, 4}), 0), {8, 8}), 0, 1);
  }
  return b.cat(tops);
}

/// Pairs of linears that all read one storage, with writes to that storage between the pairs.
inline Value writes(Model& b, Value x, std::int64_t nodes) {
  for (; nodes > 0; nodes -= 4) {
    const Value first = b.layer(x);
    x = b("aten.add_.Tensor", {x, b.mul(first, b.layer(x))});
  }
  return x;
}

/// One split into as many pieces as there are nodes, which are joined again in pairs, by ever deeper cats.
inline Value pieces(Model& b, Value x, std::int64_t nodes) {
  const Values all = b.split(b.expand(x, {nodes, 8, 8}), Arg::List(nodes, 1));
  Value joined = all[0];
  for (std::size_t i = 1; i + 1 < all.size(); i += 2) joined = b.cat({joined, b.cat({all[i], all[i + 1]})});
  return joined;
}

/// A functional export of writes to the rows of one buffer, through a view. Each row is read only at the end.
inline Value updates(Model& b, Value x, std::int64_t nodes) {
  const Value buffer =
      b.input("buffer", contiguous_tensor(DType::f32, {nodes / 6, 8, 8}), {InputKind::buffer, "buffer"});
  Value state = buffer;
  Values rows;
  for (std::int64_t i = 0; i < nodes / 6; ++i) {
    const Value copied = b("aten.copy", {b("aten.select.int", {state, 0, i}), x = b.layer(x)});
    state = b("aten.select_scatter", {state, copied, 0, i});
    rows.push_back(b.transpose(b("aten.select.int", {state, 0, i}), 0, 1));
  }
  b.write_back(state, buffer);
  return b.cat(rows);
}

/// Steps that each compute a tensor's new value and copy it back. Every rewrite falls among many writes to that tensor.
inline Value steps(Model& b, Value x, std::int64_t nodes) {
  for (; nodes > 0; nodes -= 2) x = b("aten.copy_", {x, b.relu(x)});
  return x;
}

/// One unbind, whose neighbouring pieces are stacked in pairs. Every rewrite involves the unbind and its many results.
inline Value pairs(Model& b, Value /*x*/, std::int64_t nodes) {
  const Values all = b.node("aten.unbind.int", {b.input("rows", contiguous_tensor(DType::f32, {nodes, 8}))}).results();
  Values stacked;
  for (std::size_t i = 0; i + 1 < all.size(); i += 2) stacked.push_back(b.relu(b.stack({all[i], all[i + 1]})));
  return b.cat(stacked);
}

/// Each row of one large input goes through a copy, so that every rewrite's region holds the whole input.
inline Value rows(Model& b, Value /*x*/, std::int64_t nodes) {
  const Value all = b.input("rows", contiguous_tensor(DType::f32, {nodes / 3, 256}));
  Values parts(nodes / 3);
  for (std::int64_t i = 0; i < nodes / 3; ++i) parts[i] = b.relu(b("aten.clone", {b("aten.select.int", {all, 0, i})}));
  return b.cat(parts);
}

/// One linear, into which all the other nodes can be folded.
inline Value scalars(Model& b, Value x, std::int64_t nodes) {
  for (x = b.layer(x); nodes > 0; nodes -= 2) x = b.add(b.mul(x, 1 - 1.0 / 65536), 0.001);
  return x;
}

/// A cache that grows by one row in each step. Only two of its versions are ever live.
inline Value cache(Model& b, Value /*x*/, std::int64_t nodes) {
  const Value row = b.input("row", contiguous_tensor(DType::f32, {1, 16}));
  Value joined = row;
  for (; nodes > 0; --nodes) joined = b.cat({joined, row});
  return joined;
}

/// As many inputs and outputs as nodes.
inline Value ports(Model& b, Value x, std::int64_t nodes) {
  for (; nodes > 0; --nodes) b.output(b.relu(b.input("x", square)));
  return x;
}

using Shape = Value (*)(Model&, Value, std::int64_t);

/// The shapes that the passes are timed on.
inline const std::pair<std::string, Shape> pass_shapes[] = {
    {"levels", levels}, {"chain", chain},   {"interleaved", interleaved}, {"fan", fan},    {"views", views},
    {"writes", writes}, {"pieces", pieces}, {"updates", updates},         {"steps", steps}};

}  // namespace weft::bench
