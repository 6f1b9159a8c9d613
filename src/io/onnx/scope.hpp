// What the reader knows of each ONNX name: the value that stands for it, or its elements if it is followed.
#pragma once

#include <unordered_map>

#include "io/onnx/sizes.hpp"
#include "io/onnx/tensors.hpp"

namespace weft::inline v1::detail::onnx {

/// A scalar or a short vector of integers or booleans, whose elements are known as sizes.
struct Integers {
  static constexpr std::size_t max_count = 64;

  Sizes items{};
  bool is_scalar = false;
  DType dtype = DType::i64;
};

/// Whether a constant of this type can be held as `Integers`.
bool fits_integers(const TensorMeta& meta);

/// What one reading of a model finds out that would have changed how it began. The model is then read again.
struct Findings {
  /// Whether the sizes that the file declares for the results of nodes can be believed.
  bool trusts_declared_sizes = true;
  /// The largest value of some dimensions, by name. The model fails beyond it.
  std::map<std::string, std::int64_t> bounds{};

  bool operator==(const Findings&) const = default;
};

class Scope final : public SizeBuilder<Arg> {
 public:
  /// Both arguments must outlive the scope.
  Scope(Graph& graph, Findings& findings) : graph_(graph), findings_(findings) {}

  Graph& graph() { return graph_; }
  Findings& findings() { return findings_; }

  bool defines(const std::string& name) const { return entries_.contains(name); }
  void define(const std::string& name, Value value);
  /// Defines the result of the skeleton's node with the index `node`.
  void define(const std::string& name, Integers integers, int node);

  /// Returns the type of a name that is defined.
  Type type(const std::string& name) const;
  /// Returns the elements of a name that is defined, or null if they are not known.
  const Integers* integers(const std::string& name) const;
  /// Returns the value of a name that is defined. A followed name gets one on first use.
  Value value(const std::string& name);

  /// Returns the size that `dim` declares, or an unknown size.
  Size declared_size(const proto::TensorShapeProto::Dimension& dim);
  /// Whether `dim` names a symbol that has been declared.
  bool knows_symbol(const proto::TensorShapeProto::Dimension& dim) const { return symbols_.contains(dim.dim_param()); }
  /// Returns a new symbol, which has a name like `hint`.
  Size new_symbol(std::string hint, std::int64_t most = Range::no_max);
  /// Records that the model fails if `symbol` exceeds `most`. Only a named dimension is known again in the next
  /// reading.
  void note_bound(Size symbol, std::int64_t most);

 private:
  struct Entry {
    Value value{};
    std::optional<Integers> integers{};
    int node = -1;
  };

  Arg size_constant(std::int64_t number) override { return number; }
  Arg size_of(Value tensor, std::int64_t dim) override;
  Arg size_op(SizeOp op, const Arg& a, const Arg& b) override;

  Graph& graph_;
  Findings& findings_;
  std::unordered_map<std::string, Entry> entries_;
  /// The symbols of the named dimensions.
  std::unordered_map<std::string, Size> symbols_;
  std::unordered_map<const Symbol*, std::string> dimension_names_;
  std::size_t numbered_symbols_ = 0;
};

}  // namespace weft::inline v1::detail::onnx
