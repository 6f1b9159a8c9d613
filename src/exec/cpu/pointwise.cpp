// The f32 pointwise ops that stand between products, a vectorised row at a time.
#include <Eigen/Core>

#include "exec/kernel.hpp"

namespace weft::inline v1::detail {
namespace {

using Row = Eigen::Map<Eigen::ArrayXf>;

/// `formula` takes a row of each of the first `Arity` arguments. Rows with gaps are left to the reference kernels.
template <std::size_t Arity, class F>
Kernel rowwise(F formula) {
  return [=](const KernelCall& call) -> Step {
    if (call.result().dtype != DType::f32 || call.op.params.size() > Arity + 1) return nullptr;
    if (call.args.size() > Arity && call.arg("alpha").number() != 1.0) return nullptr;
    std::array<View, Arity + 1> views;
    views[Arity] = call.result();
    for (std::size_t i = 0; i < Arity; ++i) {
      const std::optional<View> operand = call.view(call.args[i]);
      const bool may_overlap = operand && i > 0 && operand->storage == call.result().storage;
      if (!operand || operand->dtype != DType::f32 || may_overlap) return nullptr;
      views[i] = operand->broadcast_to(call.result().sizes);
    }
    const RowLoop<Arity + 1> loop(views);
    for (std::size_t i = 0; i <= Arity; ++i) {
      if (loop.step(i) != sizeof(float)) return nullptr;
    }
    return [=] {
      loop.run([&](const auto& starts) {
        const auto row = [&](std::size_t i) { return Row(reinterpret_cast<float*>(starts[i]), loop.length()); };
        row(Arity) = formula(row(0), row(Arity - 1));
      });
      return Status();
    };
  };
}

}  // namespace

void add_tuned_pointwise(KernelTable& table) {
  // Eigen follows std::max, which passes on a NaN in its first operand.
  table["relu"] = rowwise<1>([](const Row& x, const Row&) { return x.max(0.0F); });
  table["tanh"] = rowwise<1>([](const Row& x, const Row&) { return x.tanh(); });
  table["add"] = rowwise<2>([](const Row& x, const Row& y) { return x + y; });
  table["sub"] = rowwise<2>([](const Row& x, const Row& y) { return x - y; });
  table["mul"] = rowwise<2>([](const Row& x, const Row& y) { return x * y; });
}

}  // namespace weft::inline v1::detail
