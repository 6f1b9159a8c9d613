// Describes calls as the tasks of the tuned kernels. Only maps, copies and products take any dtype. The other kernels
// work in f32, so their operands and results pass through f32 temporaries where necessary. A plan runs such copies
// together with the kernel, a few rows at a time.
#pragma once

#include <set>
#include <variant>

#include "exec/cpu/packed_weights.hpp"
#include "exec/cpu/worker.hpp"
#include "exec/kernel/moves.hpp"
#include "exec/kernel/task.hpp"

namespace weft::inline v1::detail {

using formulas::Formula;

/// The weights that one plan may pack.
struct PackableWeights {
  PackedWeights& packed;
  std::set<std::byte* const*> storages{};

  /// Returns the packed copy of matrix `index` of `b`. Returns null if the storage may not be packed, packing would not
  /// help, or memory runs out.
  const void* of(const View& b, std::int64_t index) const;
};

/// A tensor that broadcasts to the result of a map, or a number of the type in which the map computes.
using MapOperand = std::variant<View, float, std::int64_t>;

class Lowering {
 public:
  Lowering(const PackableWeights& packable, MakeTemporary make_temporary)
      : packable_(packable), make_temporary_(make_temporary) {}

  const PackableWeights& packable() const { return packable_; }

  Task& add(Task task) { return tasks_.emplace_back(std::move(task)); }
  /// Adds result = formula(operands), computed in f32, or in i64 if `is_integer`.
  Task& map(Formula formula, View result, std::vector<MapOperand> operands, bool is_integer = false);
  /// Adds a copy that broadcasts and converts. Returns null, having added nothing, if there is no kernel for the
  /// dtypes.
  Task* copy(const View& from, View to);

  /// Returns a temporary whose dimensions lie in the same order in memory as those of `model`.
  View temporary(const View& model, DType dtype = DType::f32);
  View temporary(const Extents& sizes, DType dtype = DType::f32);

  /// Returns the operand, or a copy of it, in f32 and with the dimensions from `first` on contiguous.
  View f32_operand(View operand, std::int64_t first = all_dimensions);
  /// Returns where a kernel should write `result`: in f32, and with the dimensions from `first` on contiguous. If that
  /// is a temporary, `copy_results` copies it to `result`.
  View f32_result(const View& result, std::int64_t first = all_dimensions);
  void copy_results();

  /// Returns the tasks, or nothing if a temporary could not be made.
  std::optional<Tasks> take() { return has_failed_ ? std::nullopt : std::optional(std::move(tasks_)); }

 private:
  const PackableWeights& packable_;
  MakeTemporary make_temporary_;
  Tasks tasks_;
  std::vector<Move> pending_;
  bool has_failed_ = false;
};

/// Returns what fills a tensor of `dtype` with `number`, or nothing if a map cannot.
std::optional<MapOperand> fill_operand(const Arg& number, DType dtype);

/// Whether all tensors of the call are f32, bf16 or f16.
bool has_tuned_floats(const KernelCall& call);

/// Whether the strides show that no two elements of the view have one address.
bool has_distinct_elements(View view);

/// Whether the elements of `written` may be computed from those of `read` in any order. That is so if they are
/// distinct, and `read` has either exactly the same addresses or none of them.
bool may_run_in_any_order(const View& read, const View& written);

/// Merges the first `count` dimensions of views that share them, as far as the strides allow. If `reorders`, they are
/// first ordered by the strides of the first view. Returns how many there are then, which is at least one.
std::int64_t simplify_dimensions(std::vector<View>& views, std::int64_t count, bool reorders = true);

/// Returns the last two dimensions of a view as a matrix at `data`.
template <class T>
cpu::Matrix<T> matrix_of(const View& view, T* data = nullptr) {
  return {data, view.strides.end()[-2], view.sizes.back() == 1 ? 1 : view.strides.back()};
}

/// Returns `matrix` at another address.
template <class T>
cpu::Matrix<T> placed(cpu::Matrix<T> matrix, std::byte* data) {
  matrix.data = reinterpret_cast<T*>(data);
  return matrix;
}

}  // namespace weft::inline v1::detail
