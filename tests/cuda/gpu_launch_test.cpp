// Tests `cuda::Executor::launch`, and weights that are on the GPU already.
#include <future>

#include "cuda/gpu.hpp"
#include "exec/cuda/launcher.hpp"
#include "weft/exec/cuda/executor.hpp"

namespace weft::test {
namespace {

using DeviceTensors = std::vector<cuda::DeviceTensor>;

/// Hands out consecutive pieces of one allocation, so that a test decides which addresses repeat.
class DevicePool {
 public:
  static constexpr std::size_t capacity = std::size_t{256} << 20;

  Result<std::byte*> take(std::size_t size) {
    if (size > capacity - used) return invalid("the pool is empty");
    const std::span piece(memory_.get() + used, size);
    used += detail::gpu::aligned_size(size);
    return pieces.emplace_back(piece).data();
  }

  /// Returns a copy of the tensor, whose storage starts `shift` elements after an aligned address.
  cuda::DeviceTensor copy_of(const Tensor& tensor, std::size_t shift = 0) {
    const std::size_t skipped = shift * item_size(tensor.meta().dtype), size = tensor.storage().size();
    std::byte* const start = must(take(skipped + size)) + skipped;
    must(detail::gpu::transfer(tensor.storage(), start, nullptr));
    return {tensor.meta(), {start, size}};
  }

  DeviceTensors copies_of(std::span<const Tensor> tensors) {
    DeviceTensors copies;
    for (const Tensor& tensor : tensors) copies.push_back(copy_of(tensor));
    return copies;
  }

  DeviceTensors launch(cuda::Executor& executor, const DeviceTensors& inputs, cudaStream_t stream) {
    return must(executor.launch(inputs, stream, [&](std::size_t size) { return take(size); }));
  }

  std::size_t used = 0;
  std::vector<std::span<std::byte>> pieces;

 private:
  std::shared_ptr<std::byte> memory_ = must(cuda::allocate(capacity));
};

class GpuLaunch : public OnGpu {
 protected:
  /// Two layers, with a temporary between them and a weight that the executor uploads.
  static Graph two_layers() {
    return graph_of(
        "symbol n in [1, 99] input %x: f32[n, 24] input %w: f32[40, 24] parameter %v: f32[8, 40] "
        "%h = aten.linear(%x, %w) %a = aten.relu(%h) %y = aten.linear(%a, %v) %z = aten.neg(%x) output %y output %z");
  }

  static std::vector<Tensor> layer_inputs(std::int64_t rows, std::uint64_t seed) {
    return {must(Tensor::random({DType::f32, {rows, 24}}, seed)), must(Tensor::random({DType::f32, {40, 24}}, ~seed))};
  }

  static std::vector<Tensor> on_cpu(const Graph& graph, std::span<const Tensor> inputs) {
    return must(must(Executor::create(graph)).run(inputs));
  }

  static Tensor fetch(const cuda::DeviceTensor& tensor, cudaStream_t from) {
    std::string bytes(tensor.storage.size(), '\0');
    must(detail::gpu::transfer(tensor.storage, reinterpret_cast<std::byte*>(bytes.data()), from));
    return must(Tensor::copy_of(tensor.meta, Bytes::own(std::move(bytes))));
  }

  static void expect_same(std::span<const Tensor> wanted, const DeviceTensors& got, cudaStream_t from) {
    ASSERT_EQ(got.size(), wanted.size());
    for (std::size_t i = 0; i < got.size(); ++i) {
      EXPECT_EQ(got[i].meta, wanted[i].meta()) << "tensor " << i;
      EXPECT_EQ(difference(wanted[i], fetch(got[i], from)), "") << "tensor " << i;
    }
  }

  void overwrite(const DeviceTensors& tensors, std::span<const Tensor> values) const {
    for (std::size_t i = 0; i < tensors.size(); ++i)
      must(detail::gpu::transfer(values[i].storage(), tensors[i].storage.data(), stream()));
  }

  /// Fills the pool's pieces from `first` on with NaNs, as the memory's next user might.
  void spoil(const DevicePool& pool, std::size_t first) const {
    for (const std::span<std::byte> piece : std::span(pool.pieces).subspan(first))
      ASSERT_EQ(cudaMemsetAsync(piece.data(), 0xff, piece.size(), stream()), cudaSuccess);
  }

  /// Runs the graph at each alignment, often enough at the same addresses for the run to be recorded and replayed. The
  /// inputs have eight significant bits, so that tf32 holds them exactly.
  void expect_at_any_alignment(const std::string& text, cuda::ExecutorOptions options = {}) const {
    SCOPED_TRACE(text);
    const Graph graph = graph_of(text);
    cuda::Executor executor = must(cuda::Executor::create(graph, options));
    std::vector<Tensor> inputs;
    for (const Value input : tensor_inputs(graph)) {
      const Tensor coarse = must(Tensor::random({DType::bf16, input.meta().sizes}, inputs.size()));
      inputs.push_back(must(Tensor::from_values(input.meta(), must(coarse.values()))));
    }
    const std::vector<Tensor> wanted = on_cpu(graph, inputs);
    DevicePool pool;
    for (const std::size_t shift : {0, 1, 8}) {
      DeviceTensors given;
      for (const Tensor& input : inputs) given.push_back(pool.copy_of(input, shift));
      const std::size_t start = pool.used, first = pool.pieces.size();
      for (int run = 0; run < 4; ++run) {
        SCOPED_TRACE(fmt::format("shift {}, run {}", shift, run));
        pool.used = start;
        expect_same(wanted, pool.launch(executor, given, stream()), stream());
        spoil(pool, first);
      }
      pool.used = start;
      DeviceTensors captured;
      replay([&] { captured = pool.launch(executor, given, stream()); });
      expect_same(wanted, captured, stream());
      pool.used = start;
    }
  }
};

TEST_F(GpuLaunch, UsesWeightsWhereTheyLie) {
  Graph graph = graph_of(
      "input %x: f32[2] parameter %w: f32[2] buffer %total: f32[2] %y = aten.mul.Tensor(%x, %w) "
      "%t = aten.add_.Tensor(%total, %y) %v = aten.unsqueeze(%w, 0) output %y output %v");
  const auto pair = [](double a, double b) { return must(Tensor::from_values({DType::f32, {2}}, std::array{a, b})); };
  auto pool = std::make_shared<DevicePool>();
  const cuda::DeviceTensor w = pool->copy_of(pair(2, 3), 1), total = pool->copy_of(pair(0, 0));
  must(graph.set_data(value_named(graph, "w"), {w.storage.data(), w.storage.size(), pool}));
  must(graph.set_data(value_named(graph, "total"), {total.storage.data(), total.storage.size(), pool}));
  std::optional executor = must(cuda::Executor::create(std::move(graph)));

  const DeviceTensors x{pool->copy_of(pair(1, 10))}, outputs = pool->launch(*executor, x, stream());
  EXPECT_THAT(must(fetch(outputs[0], stream()).values()), ElementsAre(2, 30));
  EXPECT_EQ(outputs[1].storage.data(), w.storage.data());
  overwrite({w}, std::array{pair(4, 5)});
  EXPECT_THAT(must(must(executor->run(std::array{pair(1, 10)}))[0].values()), ElementsAre(4, 50));
  EXPECT_THAT(must(fetch(total, stream()).values()), ElementsAre(6, 80));
  EXPECT_THAT(must(must(executor->weight("total")).values()), ElementsAre(6, 80));

  std::optional plan = must(executor->prepare({&x[0].meta, 1}));
  const std::weak_ptr<DevicePool> owner = std::exchange(pool, nullptr);
  executor.reset();
  EXPECT_FALSE(owner.expired());
  plan.reset();
  EXPECT_TRUE(owner.expired());
}

TEST_F(GpuLaunch, TakesAnyAlignment) {
  for (const char* dtype : {"f32", "bf16"}) {
    expect_at_any_alignment(
        fmt::format("input %x: {0}[70, 24] input %w: {0}[40, 24] input %v: {0}[8, 24] input %b: {0}[40] "
                    "%y = weft.grouped_linear.fused([%x, %x], [%w, %v], [%b, none], [\"relu\", none], 1) output %y",
                    dtype));
    expect_at_any_alignment(fmt::format(
        "input %x: {0}[9, 64] input %w: {0}[64] %a = aten.mul.Tensor(%x, %w) %b = aten.layer_norm(%x, [64], %w) "
        "%y = aten.cat([%a, %b, %x], 1) output %y",
        dtype));
  }
}

TEST_F(GpuLaunch, MovesTensorMapsAndLibraryCalls) {
  // When they are aligned, the halves go to Hopper's kernel, and the floats to cuBLASLt.
  for (const char* dtype : {"bf16", "f32"}) {
    expect_at_any_alignment(fmt::format("input %x: {0}[2048, 64] input %w: {0}[2048, 64] input %b: {0}[2048] "
                                        "%y = aten.linear(%x, %w, %b) output %y",
                                        dtype),
                            {.allow_tf32 = true});
  }
}

TEST_F(GpuLaunch, KeepsEarlierOutputs) {
  const Graph graph = two_layers();
  cuda::Executor executor = must(cuda::Executor::create(graph));
  DevicePool pool;
  std::vector<DeviceTensors> outputs;
  for (int i = 0; i < 8; ++i) {
    const DeviceTensors given = pool.copies_of(layer_inputs(3 + i % 2, i));
    // The default stream is PyTorch's usual one.
    outputs.push_back(pool.launch(executor, given, nullptr));
  }
  for (int i = 0; i < 8; ++i) expect_same(on_cpu(graph, layer_inputs(3 + i % 2, i)), outputs[i], nullptr);
}

TEST_F(GpuLaunch, WritesInputsAndReturnsViews) {
  // The copy overlaps its source, so it goes through memory of its own.
  const Graph graph = graph_of(
      "input %x: f32[4, 16] input %z: f32[4, 16] %a = aten.slice.Tensor(%x, 1, 1, 16) "
      "%b = aten.slice.Tensor(%x, 1, 0, 15) %c = aten.copy_(%a, %b) %n = aten.neg(%z) %e = aten.add.Tensor(%x, %z) "
      "%row = aten.select.int(%e, 0, 1) %none = aten.new_zeros(%x, [0]) mutate %z = %n "
      "output %c output %e output %row output %none");
  cuda::Executor executor = must(cuda::Executor::create(graph));
  const std::vector<Tensor> inputs = must(random_inputs(graph));
  DevicePool pool;
  const DeviceTensors given = pool.copies_of(inputs);
  const std::size_t start = pool.used;
  for (int run = 0; run < 3; ++run) {
    pool.used = start;
    pool.pieces.clear();
    const DeviceTensors outputs = pool.launch(executor, given, nullptr);
    expect_same(on_cpu(graph, inputs), outputs, nullptr);
    expect_same(inputs, given, nullptr);
    const auto count = [](const cuda::DeviceTensor& output, const std::vector<std::span<std::byte>>& storages) {
      return std::ranges::count_if(storages, [&](std::span<std::byte> storage) {
        return storage.data() == output.storage.data() && storage.size() == output.storage.size();
      });
    };
    EXPECT_EQ(count(outputs[0], {given[0].storage}), 1);
    EXPECT_EQ(count(outputs[1], pool.pieces), 1);
    EXPECT_EQ(count(outputs[2], {outputs[1].storage}), 1);
    EXPECT_EQ(count(outputs[3], pool.pieces), 1);
  }
}

TEST_F(GpuLaunch, UploadsNothingWhenAddressesRepeat) {
  const Graph graph = two_layers();
  cuda::Executor executor = must(cuda::Executor::create(graph));
  DevicePool pool;
  const std::array given{pool.copies_of(layer_inputs(5, 0)), pool.copies_of(layer_inputs(5, 0))};
  const std::size_t start = pool.used;
  std::vector<std::size_t> allocations;
  for (int run = 0; run < 6; ++run) {
    const std::vector<Tensor> inputs = layer_inputs(5, run);
    overwrite(given[run % 2], inputs);
    pool.used = start;
    pool.pieces.clear();
    expect_same(on_cpu(graph, inputs), pool.launch(executor, given[run % 2], stream()), stream());
    allocations.push_back(pool.pieces.size());
    spoil(pool, 0);
  }
  // Two outputs and the arena, and at first the tables.
  EXPECT_THAT(allocations, ElementsAre(4, 4, 3, 3, 3, 3));
}

TEST_F(GpuLaunch, ServesTwoStreamsFromTwoThreads) {
  const Graph graph = two_layers();
  cuda::Executor executor = must(cuda::Executor::create(graph));
  // Nothing waits between the launches, and each thread has more placements than are remembered.
  constexpr int placements = detail::gpu::Launcher::most_placements + 6;
  std::array<DevicePool, 2> pools;
  const auto work = [&](int thread) {
    const detail::gpu::OwnedStream own = must(detail::gpu::make_stream());
    DevicePool& pool = pools[thread];
    std::vector<DeviceTensors> given(placements), outputs(placements);
    for (int i = 0; i < placements; ++i) given[i] = pool.copies_of(layer_inputs(2 + i % 3, thread * placements + i));
    for (int i = 0; i < placements; ++i) {
      const std::size_t start = pool.used;
      for (int run = 0; run < 3; ++run) {
        pool.used = start;
        outputs[i] = pool.launch(executor, given[i], own.get());
      }
    }
    std::vector<Tensor> results;
    results.reserve(outputs.size());
    for (const DeviceTensors& some : outputs) results.push_back(fetch(some[0], own.get()));
    return results;
  };
  std::array threads{std::async(std::launch::async, work, 0), std::async(std::launch::async, work, 1)};
  const std::array results{threads[0].get(), threads[1].get()};
  for (int i = 0; i < 2 * placements; ++i) {
    const Tensor wanted = on_cpu(graph, layer_inputs(2 + i % placements % 3, i))[0];
    EXPECT_EQ(difference(wanted, results[i / placements][i % placements]), "") << "placement " << i;
  }
}

TEST_F(GpuLaunch, ReplaysACaptureAfterLaterCalls) {
  const Graph graph = two_layers();
  cuda::Executor executor = must(cuda::Executor::create(graph));
  // The executor's very first call is captured, and then a call whose addresses it has recorded.
  for (const int earlier_runs : {0, 3}) {
    DevicePool pool, later;
    const DeviceTensors given = pool.copies_of(layer_inputs(7, 0));
    const std::size_t start = pool.used;
    for (int run = 0; run < earlier_runs; ++run, pool.used = start) pool.launch(executor, given, stream());
    DeviceTensors outputs;
    const detail::gpu::OwnedGraph captured = must(detail::gpu::capture(stream(), [&] {
      outputs = pool.launch(executor, given, stream());
      return Status();
    }));

    for (int rows = 1; rows < 100; ++rows) {
      const DeviceTensors others = later.copies_of(layer_inputs(rows, rows));
      const std::size_t end = later.used;
      for (int run = 0; run < 2; ++run) {
        later.used = end;
        later.launch(executor, others, stream());
      }
      // The next inputs are copied on another stream, to where the first run had its tables.
      must(detail::gpu::wait_for(stream()));
    }
    for (const std::uint64_t seed : {1, 2}) {
      const std::vector<Tensor> inputs = layer_inputs(7, seed);
      spoil(pool, 0);
      overwrite(given, inputs);
      ASSERT_EQ(cudaGraphLaunch(captured.get(), stream()), cudaSuccess);
      expect_same(on_cpu(graph, inputs), outputs, stream());
    }
  }
}

TEST_F(GpuLaunch, ReportsBadInputsAndAllocations) {
  const Graph graph = two_layers();
  cuda::Executor executor = must(cuda::Executor::create(graph));
  DevicePool pool;
  const DeviceTensors given = pool.copies_of(layer_inputs(3, 0));
  const auto take = [&](std::size_t size) { return pool.take(size); };
  const auto error_with = [&](std::span<std::byte> storage) {
    return error_of(executor.launch(DeviceTensors{{given[0].meta, storage}, given[1]}, stream(), take));
  };
  const std::span<std::byte> storage = given[0].storage;
  EXPECT_THAT(error_of(executor.launch({}, stream(), take)), HasSubstr("takes 2 tensors"));
  EXPECT_THAT(error_of(executor.launch(given, stream(), [&](std::size_t) { return pool.take(DevicePool::capacity); })),
              HasSubstr("the pool is empty"));
  EXPECT_THAT(
      error_of(executor.launch(given, stream(), [&](std::size_t) { return Result<std::byte*>(storage.data() + 16); })),
      HasSubstr("not aligned to 256"));
  EXPECT_THAT(error_with(storage.first(8)), HasSubstr("input 0: f32[3, 24] needs 288 bytes"));
  EXPECT_THAT(error_with({storage.data() + 1, storage.size()}), HasSubstr("input 0: the storage is misaligned"));
  expect_same(on_cpu(graph, layer_inputs(3, 0)), pool.launch(executor, given, stream()), stream());
}

}  // namespace
}  // namespace weft::test
