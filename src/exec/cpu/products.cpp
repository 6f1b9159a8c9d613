// Every f32 product op becomes one call of `grouped_gemm`, on its operands where they lie.
#include "exec/kernel.hpp"
#include "weft/exec/gemm.hpp"

namespace weft::inline v1::detail {
namespace {

/// Turns leading dimensions into more rows, while all of them meet the same `b` and the strides allow it.
void fold_batch_into_rows(Product& product) {
  std::vector<View*> by_row{&product.a, &product.c};
  if (product.bias) by_row.push_back(&*product.bias);
  for (std::int64_t row = product.c.rank() - 2; row > 0; --row) {
    const std::int64_t rows = product.c.sizes[row], repeats = product.c.sizes[row - 1];
    const auto continues = [&](const View* view) {
      return rows == 1 || view->strides[row - 1] == rows * view->strides[row];
    };
    if (repeats != 1 && (product.b.strides[row - 1] != 0 || !std::ranges::all_of(by_row, continues))) return;
    const auto drop = [&](View& view) {
      view.sizes.erase(view.sizes.begin() + row - 1);
      view.strides.erase(view.strides.begin() + row - 1);
    };
    for (View* view : by_row) {
      view->sizes[row] *= repeats;
      if (rows == 1) view->strides[row] = view->strides[row - 1];
      drop(*view);
    }
    drop(product.b);
  }
}

class GemmStep {
 public:
  explicit GemmStep(Parallel* parallel) : parallel_(parallel) {}

  void add(Product product) {
    if (product.c.numel() == 0) return;
    fold_batch_into_rows(product);
    const std::int64_t row = product.c.rank() - 2;
    cpu::Gemm gemm{.m = product.c.sizes[row],
                   .n = product.c.sizes[row + 1],
                   .k = product.a.sizes[row + 1],
                   .alpha = static_cast<float>(*product.alpha.number()),
                   .beta = static_cast<float>(*product.beta.number())};
    for (std::int64_t index = 0; index < product.c.numel() / (gemm.m * gemm.n); ++index) {
      const auto locate = [&](const View& view, auto& matrix) {
        matrix.row_stride = view.strides[row];
        matrix.column_stride = view.sizes[row + 1] == 1 ? 1 : view.strides[row + 1];
        Place place{view.storage, view.offset};
        for (std::int64_t d = row, rest = index; d-- > 0; rest /= view.sizes[d])
          place.offset += rest % view.sizes[d] * view.strides[d];
        return place;
      };
      places_.push_back({locate(product.a, gemm.a), locate(product.b, gemm.b), locate(product.c, gemm.c),
                         product.bias ? locate(*product.bias, gemm.bias) : Place{}});
      group_.push_back(gemm);
    }
  }

  Status operator()() {
    for (std::size_t i = 0; i < group_.size(); ++i) {
      const auto& [a, b, c, bias] = places_[i];
      group_[i].a.data = a.address();
      group_[i].b.data = b.address();
      group_[i].c.data = c.address();
      group_[i].bias.data = bias.address();
    }
    cpu::grouped_gemm(group_, {.parallel = parallel_});
    return {};
  }

 private:
  struct Place {
    std::byte* const* storage = nullptr;
    std::int64_t offset = 0;

    float* address() const { return storage ? reinterpret_cast<float*>(*storage) + offset : nullptr; }
  };

  Parallel* parallel_;
  std::vector<cpu::Gemm> group_;
  std::vector<std::array<Place, 4>> places_;
};

}  // namespace

Step tuned_products(std::span<const KernelCall> calls) {
  const auto is_f32 = [](const KernelCall& call) { return call.result().dtype == DType::f32; };
  if (calls.empty() || !std::ranges::all_of(calls, is_f32)) return nullptr;
  GemmStep step(calls[0].parallel);
  for (const KernelCall& call : calls) step.add(product_of(call));
  return step;
}

void add_tuned_products(KernelTable& table) {
  for (const char* name : product_ops) table[name] = [](const KernelCall& call) { return tuned_products({&call, 1}); };
}

}  // namespace weft::inline v1::detail
