// Passes graphs to and from Python, as the files of a `.pt2` archive that stay in memory.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "bindings.hpp"
#include "errors.hpp"
#include "io/pt2/pt2.hpp"
#include "weft/analysis/storage.hpp"
#include "weft/analysis/summary.hpp"
#include "weft/exec/executor.hpp"
#include "weft/ir/dot.hpp"
#include "weft/ir/print.hpp"

namespace nb = nanobind;

namespace weft::python {
namespace {

std::pair<Graph, std::vector<std::string>> read_graph(const detail::pt2::Files& files) {
  std::vector<std::string> warnings;
  Graph graph = must(detail::pt2::read_files(package_context(), files, &warnings));
  return {std::move(graph), std::move(warnings)};
}

/// Gives each weight whose data lies in the first memory of a pair the same place in the second.
void move_weights(Graph& graph, const std::vector<std::pair<Bytes, Bytes>>& moves) {
  std::map<const std::byte*, const std::pair<Bytes, Bytes>*, std::greater<>> by_start;
  for (const auto& move : moves) by_start[move.first.data()] = &move;
  for (const Value input : graph.inputs()) {
    const Bytes data = input.input()->data;
    const auto found = by_start.lower_bound(data.data());
    if (data.size() == 0 || found == by_start.end()) continue;
    const auto& [from, to] = *found->second;
    const std::size_t offset = std::bit_cast<std::uintptr_t>(data.data()) - std::bit_cast<std::uintptr_t>(from.data());
    if (offset + data.size() <= from.size()) must(graph.set_data(input, to.slice(offset, data.size())));
  }
}

/// Returns the positions of the written inputs among the tensors that a caller passes, and the written weights' names.
std::pair<std::vector<std::size_t>, std::vector<std::string>> written_inputs(const Graph& graph) {
  const StorageAnalysis storage(graph);
  const Values arguments = tensor_inputs(graph);
  std::pair<std::vector<std::size_t>, std::vector<std::string>> written;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (storage.is_written(arguments[i])) written.first.push_back(i);
  }
  for (const Value input : graph.inputs()) {
    if (input.input()->kind != InputKind::user && storage.is_written(input))
      written.second.push_back(input.input()->target);
  }
  return written;
}

}  // namespace

void bind_graphs(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> without_gil;

  nb::class_<Bytes>(module, "Memory")
      .def("__init__",
           [](Bytes* self, const nb::bytes& content) {
             new (self) Bytes(content.c_str(), content.size(), owner_of(content));
           })
      .def("__init__",
           [](Bytes* self, std::uintptr_t address, std::size_t size, nb::object owner) {
             new (self) Bytes(std::bit_cast<const void*>(address), size, owner_of(std::move(owner)));
           })
      .def_prop_ro("address", [](const Bytes& self) { return std::bit_cast<std::uintptr_t>(self.data()); })
      .def_prop_ro("size", &Bytes::size)
      .def("__bytes__", [](const Bytes& self) { return nb::bytes(self.data(), self.size()); });

  nb::class_<Summary>(module, "Summary")
      .def_ro("nodes", &Summary::nodes)
      .def_ro("gemms", &Summary::gemms)
      .def_ro("copies", &Summary::copies)
      .def_ro("weight_bytes", &Summary::weight_bytes);

  nb::class_<Graph>(module, "Graph")
      .def_static("read", read_graph, without_gil)
      .def(
          "write",
          [](const Graph& self, bool keeps_fused_ops) { return must(detail::pt2::write_files(self, keeps_fused_ops)); },
          without_gil)
      .def("move_weights", move_weights)
      .def("written_inputs", written_inputs)
      .def("summary", summarize, without_gil)
      .def(
          "dot", [](const Graph& self) { return to_dot(self); }, without_gil)
      .def("text", [](const Graph& self) { return to_string(self); }, without_gil);
}

}  // namespace weft::python
