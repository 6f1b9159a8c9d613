// Allocates a plan's memory, and runs the plan.
#include "exec/plan/plan.hpp"

#include <queue>

#include "exec/plan/arena.hpp"
#include "support/memory.hpp"
#include "weft/detail/ir/tokens.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1 {
namespace detail {

Status run_step(const PlannedStep& step) {
  const Status status = step.run();
  return status || !step.node ? status : status.error().at(describe(step.node));
}

Status run_steps(const Steps& steps) {
  for (const PlannedStep& step : steps) WEFT_TRY(run_step(step));
  return {};
}

Status Plan::place_temporaries() {
  constexpr std::size_t cache_line = 64;
  struct Block {
    std::size_t live_end, size, offset;
    bool operator>(const Block& other) const { return live_end > other.live_end; }
  };
  std::priority_queue<Block, std::vector<Block>, std::greater<>> in_use;
  Arena arena;
  std::vector<Buffer*> temporaries;
  for (Buffer& buffer : buffers_) {
    if (buffer.kind == Buffer::Kind::temporary) temporaries.push_back(&buffer);
  }
  std::ranges::stable_sort(temporaries, std::less(), &Buffer::live_start);
  for (Buffer* const temporary : temporaries) {
    Buffer& buffer = *temporary;
    for (; !in_use.empty() && in_use.top().live_end < buffer.live_start; in_use.pop())
      arena.release(in_use.top().offset, in_use.top().size);
    const std::size_t size = (buffer.size + cache_line - 1) / cache_line * cache_line;
    const std::optional<std::size_t> offset = arena.allocate(size);
    if (!offset) return out_of_memory();
    in_use.push({buffer.live_end, size, *offset});
    buffer.offset = *offset;
  }
  arena_size_ = arena.size();
  return {};
}

void Plan::move_temporaries_to(std::byte* arena) {
  for (Buffer& buffer : buffers_) {
    if (buffer.kind == Buffer::Kind::temporary) buffer.data = arena + buffer.offset;
  }
}

std::size_t Plan::allocated_bytes() const {
  std::size_t total = arena_size_;
  for (const Buffer* buffer : returned_) total += buffer->size;
  return total;
}

bool Plan::matches(std::span<const Tensor> inputs) const {
  return std::ranges::equal(inputs, inputs_, [](const Tensor& given, const PlannedTensor& planned) {
    return given.meta() == planned.meta && given.storage().size() == planned.buffer->size;
  });
}

Result<std::vector<Tensor>> Plan::run(std::span<const Tensor> inputs, FunctionRef<Status(const Steps&)> run_all) {
  // The plan must not keep the caller's inputs and outputs alive, even if a step fails.
  const auto release = [](Plan* plan) {
    for (const PlannedTensor& input : plan->inputs_) input.buffer->owner.reset();
    for (Buffer* buffer : plan->returned_) buffer->owner.reset();
  };
  const std::unique_ptr<Plan, decltype(release)> guard(this, release);

  if (!arena_) {
    WEFT_ASSIGN(arena_, allocate_bytes(arena_size_));
    move_temporaries_to(arena_.get());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs_[i].buffer->data = inputs[i].storage().data();
    inputs_[i].buffer->owner = inputs[i].owner();
  }
  for (Buffer* buffer : returned_) {
    WEFT_ASSIGN(const auto memory, allocate_bytes(buffer->size));
    buffer->data = memory.get();
    buffer->owner = memory;
  }
  const ScratchPool::Scope scope(scratch_pool_);
  WEFT_TRY(run_all(sequences_[0]));
  std::vector<Tensor> outputs;
  outputs.reserve(outputs_.size());
  for (const auto& [meta, buffer] : outputs_) {
    WEFT_ASSIGN(Tensor output, Tensor::borrow(meta, {buffer->data, buffer->size}, buffer->owner));
    outputs.push_back(std::move(output));
  }
  return outputs;
}

std::vector<std::size_t> Plan::storage_sizes() const {
  std::vector<std::size_t> sizes;
  sizes.reserve(inputs_.size() + returned_.size() + 1);
  for (const PlannedTensor& input : inputs_) sizes.push_back(input.buffer->size);
  for (const Buffer* buffer : returned_) sizes.push_back(buffer->size);
  sizes.push_back(arena_size_);
  return sizes;
}

Status Plan::run_at(std::span<std::byte* const> storages) {
  auto next = storages.begin();
  for (const PlannedTensor& input : inputs_) input.buffer->data = *next++;
  for (Buffer* buffer : returned_) buffer->data = *next++;
  move_temporaries_to(*next);
  const ScratchPool::Scope scope(scratch_pool_);
  return run_steps(sequences_[0]);
}

std::vector<Plan::PlacedOutput> Plan::placed_outputs() const {
  std::map<const Buffer*, std::size_t> positions;
  for (const PlannedTensor& input : inputs_) positions.emplace(input.buffer, positions.size());
  for (const Buffer* buffer : returned_) positions.emplace(buffer, positions.size());
  std::vector<PlacedOutput> outputs;
  for (const auto& [meta, buffer] : outputs_) {
    const auto found = positions.find(buffer);
    outputs.push_back(found != positions.end() ? PlacedOutput{meta, found->second}
                                               : PlacedOutput{meta, std::nullopt, {buffer->data, buffer->size}});
  }
  return outputs;
}

}  // namespace detail

Values tensor_inputs(const Graph& graph) {
  Values inputs = graph.inputs();
  std::erase_if(inputs, [](Value input) {
    return input.input()->kind != InputKind::user || !input.is_tensor() ||
           detail::is_effect_token(input.input()->metadata);
  });
  return inputs;
}

}  // namespace weft::inline v1
