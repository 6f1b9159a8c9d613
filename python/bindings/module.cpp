// The entry point of the extension module.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "errors.hpp"
#include "weft/tool.hpp"
#include "weft/version.hpp"

namespace nb = nanobind;

namespace weft::python {

std::shared_ptr<void> owner_of(nb::object object) {
  return {object.release().ptr(), [](PyObject* owned) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            nb::handle(owned).dec_ref();
          }};
}

}  // namespace weft::python

NB_MODULE(_native, module) {
  using namespace weft::python;
  // PyTorch keeps compiled functions, and with them this module's objects, until the process ends.
  nb::set_leak_warnings(false);
  nb::exception<Failure>(module, "Error", PyExc_RuntimeError).attr("__module__") = "weft";
  module.attr("version") = std::string(weft::version);
  module.def("run_tool", [](const std::vector<nb::bytes>& arguments) {
    std::vector<const char*> argv;
    argv.reserve(arguments.size());
    for (const nb::bytes& argument : arguments) argv.push_back(argument.c_str());
    return weft::run_tool(static_cast<int>(argv.size()), argv.data());
  });
  bind_graphs(module);
  bind_optimizer(module);
  bind_executors(module);
}
