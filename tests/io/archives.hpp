// Takes the archives that PyTorch wrote apart (see tests/data/make_archives.py), and puts them together again.
#pragma once

#include "io/pt2/pt2.hpp"
#include "io/zip.hpp"
#include "support/support.hpp"

namespace weft::test {

using detail::Json;
using detail::pt2::Files;

inline const std::string program_file = "models/model.json", weights_config = "data/weights/model_weights_config.json";

inline std::filesystem::path data_path(const std::string& name) { return source_path("tests/data/" + name); }

inline Files files_of(const std::filesystem::path& path) {
  Files files;
  for (const auto& [name, data] : must(detail::read_zip(Bytes::own(read_file(path)))))
    files[name.substr(name.find('/') + 1)] = data;
  return files;
}

inline std::string zipped(const Files& files, const std::string& root = "root/") {
  const TempDir folder;
  std::vector<std::pair<std::string, Bytes>> entries;
  for (const auto& [name, data] : files) entries.emplace_back(root + name, data);
  detail::OutputFile out(folder / "a.zip");
  must(detail::write_zip(entries, out));
  must(out.publish());
  return read_file(folder / "a.zip");
}

inline Json json_in(const Files& files, const std::string& name = program_file) {
  return Json::parse(files.at(name).text());
}

/// Returns the files of the default-form archive, with the JSON value at `pointer` in the file `name` set to `value`.
inline Files edited(const std::string& pointer, const Json& value, const std::string& name = program_file,
                    Files files = files_of(data_path("features.default.pt2"))) {
  Json json = json_in(files, name);
  json[Json::json_pointer(pointer)] = value;
  files[name] = Bytes::own(json.dump());
  return files;
}

inline Result<Graph> read(const Files& files, std::vector<std::string>* warnings = nullptr) {
  return read_pt2(context(), Bytes::own(zipped(files)), warnings);
}

}  // namespace weft::test
