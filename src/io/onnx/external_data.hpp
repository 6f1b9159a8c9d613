// The data that a model keeps in other files.
#pragma once

#include <filesystem>

#include "io/onnx/tensors.hpp"

namespace weft::inline v1::detail::onnx {

/// Reads the external data of one model. A model may come from anyone, so it can name only files in its own folder.
class ExternalFiles {
 public:
  /// `model` is the path of the model, or is empty if the model came from memory.
  explicit ExternalFiles(std::filesystem::path model) : model_(std::move(model)) {}

  Result<Bytes> data_of(const proto::TensorProto& tensor);

  /// Returns the contents of each file that has been read, by its name in the model.
  const std::map<std::string, Bytes>& files() const { return files_; }

 private:
  Result<Bytes> open(const std::string& location) const;

  std::filesystem::path model_;
  std::map<std::string, Bytes> files_;
};

/// Writes `model` to `path`, and the larger of its detached tensors to `data_path(path)`. Every key must be in `data`.
Status save_with_external_data(proto::ModelProto& model, const Detached& data, const std::filesystem::path& path);

/// Writes a model that is complete, and publishes it.
Status save_message(const proto::ModelProto& model, const std::filesystem::path& path);

}  // namespace weft::inline v1::detail::onnx
