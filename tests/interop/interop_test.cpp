#include "support/support.hpp"
#include "weft/interop/dlpack.hpp"
#include "weft/interop/eigen.hpp"

namespace weft::test {
namespace {

Result<DLManagedTensor*> run_on_dlpack(Executor& executor, DLManagedTensor* given) {
  WEFT_ASSIGN(const Tensor input, dlpack::adopt(given));
  WEFT_ASSIGN(const std::vector<Tensor> outputs, executor.run({&input, 1}));
  return dlpack::share(outputs[0]);
}

Result<float> run_on_eigen(Executor& executor, Eigen::MatrixXf& matrix) {
  WEFT_ASSIGN(const Tensor input, eigen::borrow(matrix.topRows(2)));
  WEFT_ASSIGN(const std::vector<Tensor> outputs, executor.run({&input, 1}));
  WEFT_ASSIGN(const auto result, eigen::map<float>(outputs[0]));
  return result.sum();
}

struct HostTensor {
  std::array<float, 7> data{9, 1, 2, 3, 4, 5, 6};
  std::array<std::int64_t, 2> sizes{2, 3}, strides{1, 2};
  int deletions = 0;
  DLManagedTensor managed{{data.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, sizes.data(), strides.data(), sizeof(float)},
                          this,
                          [](DLManagedTensor* self) { ++static_cast<HostTensor*>(self->manager_ctx)->deletions; }};
};

Executor negate_and_select() {
  return must(Executor::create(
      graph_of("input %x: f32[2, 3]{1, 2} %n = aten.neg_(%x) %y = aten.select.int(%n, 0, 1) output %y")));
}

TEST(Dlpack, MemoryCrossesBothWaysAndIsReleasedOnce) {
  HostTensor host;
  Executor executor = negate_and_select();
  DLManagedTensor* const result = must(run_on_dlpack(executor, &host.managed));
  EXPECT_THAT(host.data, ElementsAre(9, -1, -2, -3, -4, -5, -6));
  const DLTensor& row = result->dl_tensor;
  EXPECT_EQ(row.data, &host.data[2]);
  EXPECT_TRUE(row.ndim == 1 && row.shape[0] == 3 && row.strides[0] == 2 && row.byte_offset == 0);
  EXPECT_EQ(host.deletions, 0);
  result->deleter(result);
  EXPECT_EQ(host.deletions, 1);
}

TEST(Dlpack, AWeightSharesTheHostsBytes) {
  HostTensor host;
  host.managed.dl_tensor.strides = nullptr;
  EXPECT_EQ(to_string(must(dlpack::meta_of(host.managed.dl_tensor))), "f32[2, 3]");
  const Bytes bytes = must(dlpack::bytes_of(host.managed.dl_tensor));
  EXPECT_TRUE(static_cast<const void*>(bytes.data()) == &host.data[1] && bytes.size() == 24);
}

TEST(Dlpack, EveryDtypeAndAnEmptyTensorRoundTrip) {
  for (std::uint32_t code = 0; code < detail::dtype_rows.size(); ++code) {
    const Tensor tensor = must(Tensor::allocate({static_cast<DType>(code), {code % 3, 2}}));
    EXPECT_EQ(must(dlpack::adopt(must(dlpack::share(tensor)))).meta(), tensor.meta());
  }
}

TEST(Dlpack, WhatIsRefusedStaysTheCallers) {
  const std::pair<void (*)(DLTensor&), const char*> cases[] = {
      {[](DLTensor& t) { t.strides[0] = -1; }, "negative stride"},
      {[](DLTensor& t) { t.dtype.lanes = 4; }, "4 lanes"},
      {[](DLTensor& t) { t.device = {kDLCUDA, 1}; }, "on cuda:1"},
      {[](DLTensor& t) { t.byte_offset = 2; }, "misaligned"},
      {[](DLTensor& t) { t.data = nullptr; }, "no data"}};
  for (const auto& [spoil, message] : cases) {
    HostTensor host;
    spoil(host.managed.dl_tensor);
    EXPECT_THAT(error_of(dlpack::adopt(&host.managed)), HasSubstr(message));
    EXPECT_EQ(host.deletions, 0);
  }
}

TEST(EigenInterop, ABlockIsWrittenWhereItLies) {
  Eigen::MatrixXf matrix{{1, 2, 3}, {4, 5, 6}, {7, 8, 9}};
  Executor executor = negate_and_select();
  EXPECT_EQ(must(run_on_eigen(executor, matrix)), -15);
  EXPECT_TRUE(matrix(0, 1) == -2 && matrix(1, 2) == -6 && matrix(2, 0) == 7);
}

TEST(EigenInterop, KeepsOrderStridesAndDtype) {
  Eigen::Matrix<std::int16_t, 2, 3, Eigen::RowMajor> matrix{{1, 2, 3}, {4, 5, 6}};
  EXPECT_EQ(to_string(must(eigen::meta_of(matrix.transpose()))), "i16[3, 2]{1, 3}");
  EXPECT_EQ(static_cast<const void*>(must(eigen::bytes_of(matrix)).data()), matrix.data());
  const Tensor column = must(eigen::borrow(matrix.col(1)));
  EXPECT_THAT(must(column.values()), ElementsAre(2, 5));
  EXPECT_EQ(&must(eigen::map<std::int16_t>(column)).coeffRef(1, 0), &matrix(1, 1));
  EXPECT_THAT(error_of(eigen::map<float>(column)), HasSubstr("is not a matrix of f32"));
}

}  // namespace
}  // namespace weft::test
