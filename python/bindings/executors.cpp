// Runs whole graphs, and single fused ops, for Python.
#include <nanobind/stl/string.h>

#include <unordered_map>

#include "bindings.hpp"
#include "errors.hpp"
#include "runner.hpp"
#include "weft/ir/context.hpp"

namespace nb = nanobind;

namespace weft::python {
namespace {

/// Returns the queue that Python describes as (device, stream, allocate), or as None on the CPU.
GpuQueue queue_of(nb::handle gpu) {
  return gpu.is_none() ? GpuQueue{} : GpuQueue{nb::cast<int>(gpu[0]), nb::cast<std::uintptr_t>(gpu[1]), gpu[2]};
}

nb::list run_graph(nb::pointer_and_handle<Runner> self, const nb::list& capsules, nb::handle gpu) {
  std::vector<const DLTensor*> inputs;
  for (const nb::handle capsule : capsules) inputs.push_back(&tensor_in(capsule));
  const GpuQueue queue = queue_of(gpu);
  nb::list outputs = self.p->run(inputs, owner_of(nb::make_tuple(self.h, capsules)), queue);
  self.p->check(queue);
  return outputs;
}

/// One call of an op. Its arguments are capsules, None, numbers, strings and lists of those.
class OpCall {
 public:
  OpCall(std::string op, const nb::list& args) : op_(std::move(op)), args_(args), key_(op_) { scan(args); }

  /// Calls that have the same key can share an executor.
  const std::string& key() const { return key_; }
  const std::vector<const DLTensor*>& tensors() const { return tensors_; }

  /// Returns a graph that makes only this call, and whose inputs are `tensors()`.
  Graph graph() const {
    Graph graph(package_context());
    CallArgs args;
    for (const nb::handle arg : args_) args.emplace_back(arg_of(arg, graph));
    const Node node = must(graph.create(*must(package_context().op(op_)), std::move(args)));
    graph.insert(node);
    for (const Value result : node.results()) must(graph.add_output({result}));
    return graph;
  }

 private:
  void scan(nb::handle arg) {
    const auto add = [&](const auto& field) { key_.append(reinterpret_cast<const char*>(&field), sizeof field); };
    if (nb::isinstance<nb::capsule>(arg)) {
      const DLTensor& tensor = *tensors_.emplace_back(&tensor_in(arg));
      key_ += 't';
      add(tensor.dtype);
      add(tensor.device);
      add(tensor.ndim);
      for (int d = 0; d < tensor.ndim; ++d) {
        add(tensor.shape[d]);
        add(tensor.strides ? tensor.strides[d] : -1);
      }
    } else if (nb::isinstance<nb::list>(arg)) {
      key_ += '[';
      for (const nb::handle item : nb::borrow<nb::list>(arg)) scan(item);
      key_ += ']';
    } else {
      (key_ += arg.is_none() ? "None" : nb::str(arg).c_str()) += ',';
    }
  }

  static Arg arg_of(nb::handle arg, Graph& graph) {
    if (arg.is_none()) return {};
    if (nb::isinstance<nb::capsule>(arg)) return must(graph.add_input("", must(dlpack::meta_of(tensor_in(arg)))));
    if (nb::isinstance<nb::str>(arg)) return nb::cast<std::string>(arg);
    if (nb::isinstance<nb::float_>(arg)) return nb::cast<double>(arg);
    if (!nb::isinstance<nb::list>(arg)) return nb::cast<std::int64_t>(arg);
    Arg::List items;
    for (const nb::handle item : arg) items.push_back(arg_of(item, graph));
    return items;
  }

  std::string op_;
  nb::list args_;
  std::string key_;
  std::vector<const DLTensor*> tensors_;
};

nb::list run_op(std::string op, const nb::list& args, int threads, bool allow_tf32, nb::handle gpu) {
  // The GIL guards the cache. It is never destroyed, because CUDA may have shut down by then.
  constexpr std::size_t most_runners = 256;
  static auto* const runners = new std::unordered_map<std::string, std::shared_ptr<Runner>>;

  const OpCall call(std::move(op), args);
  const std::string key = fmt::format("{} {} {}", threads, allow_tf32, call.key());
  const auto found = runners->find(key);
  std::shared_ptr<Runner> runner = found == runners->end() ? nullptr : found->second;
  if (!runner) {
    runner = std::make_shared<Runner>(call.graph(), !gpu.is_none(), threads, Options{.allow_tf32 = allow_tf32});
    if (runners->size() == most_runners) runners->erase(runners->begin());
    runners->emplace(key, runner);
  }
  // The results of a fused op are new tensors, so nothing needs to keep the operands alive.
  return runner->run(call.tensors(), nullptr, queue_of(gpu));
}

}  // namespace

void bind_executors(nb::module_& module) {
  nb::class_<Runner>(module, "Runner")
      .def("__init__",
           [](Runner* self, Graph graph, bool is_gpu, int threads, const Request& request) {
             new (self) Runner(std::move(graph), is_gpu, threads, request.options);
           })
      .def("run", run_graph, nb::arg("inputs"), nb::arg("gpu").none());
  module.def("run_op", run_op, nb::arg("op"), nb::arg("args"), nb::arg("threads"), nb::arg("allow_tf32"),
             nb::arg("gpu").none());
}

}  // namespace weft::python
