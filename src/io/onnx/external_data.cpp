#include "io/onnx/external_data.hpp"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <charconv>

#include "io/file.hpp"
#include "io/onnx/onnx.hpp"
#include "io/text.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

namespace fs = std::filesystem;

Result<std::size_t> number_entry(const proto::TensorProto& tensor, std::string_view key, std::size_t fallback) {
  const std::string* text = external_entry(tensor, key);
  if (!text) return fallback;
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), number);
  if (error == std::errc() && end == text->data() + text->size()) return number;
  return invalid("the {} of its external data is {}, and not a number", key, quote(*text));
}

bool lies_within(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

class FileStream final : public google::protobuf::io::CopyingOutputStream {
 public:
  explicit FileStream(OutputFile& file) : file_(file) {}
  bool Write(const void* data, int size) override {
    return file_.write({static_cast<const char*>(data), static_cast<std::size_t>(size)});
  }

 private:
  OutputFile& file_;
};

Status write_message(const proto::ModelProto& model, const fs::path& path, OutputFile& file) {
  if (model.ByteSizeLong() > max_message_bytes)
    return invalid("{}: the model takes over 2 GiB even without its large tensors", path.string());
  FileStream stream(file);
  google::protobuf::io::CopyingOutputStreamAdaptor adaptor(&stream, 1 << 16);
  // Only writing can fail, and the file remembers why.
  static_cast<void>(model.SerializeToZeroCopyStream(&adaptor) && adaptor.Flush());
  return file.finish();
}

/// Appends the data of the detached tensors to `file`, and returns the tensors that now refer to a place in it.
std::vector<proto::TensorProto*> write_data(proto::ModelProto& model, const Detached& data, OutputFile& file) {
  std::vector<proto::TensorProto*> tensors;
  for_each_tensor(model, [&](proto::TensorProto& tensor) {
    if (!is_external(tensor)) return;
    const Bytes& own = data.at(*external_entry(tensor, "location"));
    // Shape inference reads small tensors, and finds them only in the model itself.
    if (own.size() <= small_data_bytes) return embed(tensor, own);
    // A runtime can map a tensor that starts on a page. Windows counts in pages of 64 KiB.
    const std::uint64_t alignment = own.size() >= 1 << 22 ? 1 << 16 : 64;
    file.write(std::string(-file.position() % alignment, '\0'));
    for (const auto& [key, number] : {std::pair("offset", file.position()), {"length", own.size()}}) {
      proto::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(std::to_string(number));
    }
    file.write(own.text());
    tensors.push_back(&tensor);
  });
  return tensors;
}

}  // namespace

Result<Bytes> ExternalFiles::open(const std::string& location) const {
  if (model_.empty())
    return invalid("its data is in the file {}, so the model must be loaded by path", quote(location));
  const fs::path relative = fs::path(location).lexically_normal();
  const Error outside = invalid("its data is in {}, which is outside the model's folder", quote(location));
  if (relative.has_root_path() || *relative.begin() == ".." || location.find('\0') != std::string::npos) return outside;
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model_, error).parent_path(), error);
  const fs::path real_folder = fs::canonical(model_, error).parent_path();
  // The model may be a link. Its data is then beside the link or beside the target.
  const fs::path file = fs::canonical((fs::exists(folder / relative, error) ? folder : real_folder) / relative, error);
  if (error) return invalid("its data is in {}, which cannot be read: {}", quote(location), error.message());
  // In Hugging Face's cache, the model and its data are both links into one other folder.
  if (!lies_within(file, folder) && !lies_within(file, real_folder)) return outside;
  if (!fs::is_regular_file(file, error)) return invalid("its data is in {}, which is not a file", quote(location));
  WEFT_ASSIGN(Bytes content, map_file(file));
  if (const Status real = check_not_lfs_pointer(content.text()); !real) return real.error().at(quote(location));
  return content;
}

Result<Bytes> ExternalFiles::data_of(const proto::TensorProto& tensor) {
  const std::string* location = external_entry(tensor, "location");
  if (!location || location->empty()) return invalid("its external data has no location");
  if (!files_.contains(*location)) {
    WEFT_ASSIGN(files_[*location], open(*location));
  }
  const Bytes& file = files_.at(*location);
  WEFT_ASSIGN(const TensorMeta meta, meta_of(tensor));
  WEFT_ASSIGN(const std::size_t offset, number_entry(tensor, "offset", 0));
  const std::size_t rest = file.size() - std::min(offset, file.size());
  WEFT_ASSIGN(const std::size_t length,
              number_entry(tensor, "length", is_custom(meta.dtype) ? rest : storage_bytes(meta)));
  if (offset > file.size() || length > rest) {
    return invalid("its {} bytes start at {} in {}, but that file has only {}; it may have been cut short", length,
                   offset, quote(*location), file.size());
  }
  return file.slice(offset, length);
}

Status save_message(const proto::ModelProto& model, const fs::path& path) {
  OutputFile file(path);
  WEFT_TRY(write_message(model, path, file));
  return file.publish();
}

Status save_with_external_data(proto::ModelProto& model, const Detached& data, const fs::path& path) {
  const fs::path target = link_target(path), data_file = data_path(target);
  const WriterLock lock(target);
  std::error_code ignored;
  // Writing follows a link, and would change the data of whichever model the link points to.
  if (fs::is_symlink(data_file, ignored))
    return invalid("{}: it is a link, and writing it might destroy another model's data", data_file.string());
  OutputFile weights(data_file);
  const std::vector<proto::TensorProto*> tensors = write_data(model, data, weights);
  if (tensors.empty()) return save_message(model, path);
  WEFT_TRY(weights.finish());
  const auto write_referring_to = [&](const fs::path& location, OutputFile& file) {
    for (proto::TensorProto* tensor : tensors)
      tensor->mutable_external_data(0)->set_value(location.filename().string());
    return write_message(model, path, file);
  };
  OutputFile final_model(path);
  WEFT_TRY(write_referring_to(data_file, final_model));

  // No system replaces two files at once. So the old model first gives way to a new one whose data has another name.
  const auto pending = [&](int number) { return fs::path(fmt::format("{}.pending-{}", target.string(), number)); };
  int count = 0;
  while (fs::exists(pending(count), ignored)) ++count;
  if (final_model.replaces_a_file() && weights.replaces_a_file()) {
    OutputFile interim(path);
    WEFT_TRY(write_referring_to(pending(count), interim));
    if (!weights.link_as(pending(count)))
      return invalid("{}: cannot replace it, for want of hard links; remove it first", data_file.string());
    if (const Status published = interim.publish(); !published) {
      fs::remove(pending(count), ignored);
      return published.error();
    }
    ++count;
  }
  WEFT_TRY(weights.publish());
  WEFT_TRY(final_model.publish());
  while (count > 0) fs::remove(pending(--count), ignored);
  return {};
}

}  // namespace weft::inline v1::detail::onnx
