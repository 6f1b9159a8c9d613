// The parts of the extension module `weft._native`. python/weft/_native.pyi documents what Python sees.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "weft/pass/pipeline_options.hpp"

namespace weft::python {

/// What Python knows as `Options`.
struct Request {
  Options options;
  /// If set, a second run for this target takes what the first has left apart. In a single run the passes would prefer
  /// a grouped op wherever one is legal, although `bmm` serves members of one shape with far fewer calls into Python.
  std::shared_ptr<const Target> with_custom_ops{};
};

/// Returns the context that all graphs of the package share: the standard one, with the op for Triton's kernels.
const Context& package_context();

/// Returns an owner that keeps a Python object alive, and that any thread may release.
std::shared_ptr<void> owner_of(nanobind::object object);

void bind_graphs(nanobind::module_& module);
void bind_optimizer(nanobind::module_& module);
void bind_executors(nanobind::module_& module);

}  // namespace weft::python
