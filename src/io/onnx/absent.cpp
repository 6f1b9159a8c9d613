// Takes the place of this folder's other sources in a build without ONNX.
#include "io/onnx/onnx.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

Error absent() {
  return unsupported(
      "this build of weft has no ONNX support; install libonnx-dev and libprotobuf-dev, and build again");
}

}  // namespace

Result<Graph> read(const Context& /*context*/, const Bytes& /*file*/, const std::filesystem::path& /*path*/,
                   std::vector<std::string>* /*warnings*/) {
  return absent();
}

Result<std::string> write(const Graph& /*graph*/) { return absent(); }

Status save(const Graph& /*graph*/, const std::filesystem::path& path) { return absent().at(path.string()); }

}  // namespace weft::inline v1::detail::onnx
