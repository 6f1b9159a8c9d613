// Files that other programs have repacked or edited must read as before, and damaged files must give an error that says
// what is wrong.
#include "../../fuzz/readers.hpp"
#include "io/archives.hpp"
#include "weft/io/config.hpp"
#include "weft/io/safetensors.hpp"

namespace weft::test {
namespace {

std::string utf16(std::u16string_view text, bool is_little) {
  std::string out;
  for (const char16_t unit : u"\uFEFF" + std::u16string(text)) {
    const auto low = static_cast<char>(unit), high = static_cast<char>(unit >> 8);
    out += is_little ? std::string{low, high} : std::string{high, low};
  }
  return out;
}

std::vector<std::string> as_editors_save(const std::string& ascii) {
  std::string crlf, cr = ascii;
  for (const char c : ascii) crlf += c == '\n' ? " \t\r\n" : std::string(1, c);
  std::ranges::replace(cr, '\n', '\r');
  const std::u16string wide(crlf.begin(), crlf.end());
  return {"\xEF\xBB\xBF" + crlf, "\n\n" + cr, utf16(wide, true), utf16(wide, false)};
}

std::string load_error(const std::string& name, std::string_view content) {
  const TempDir folder;
  write_file(folder / name, content);
  return error_of(load_model(context(), folder / name));
}

TEST(Repacked, AnArchiveGivesTheSameBytes) {
  const auto result = [](const std::string& archive) {
    Graph graph = must(read_pt2(context(), Bytes::own(archive)));
    const TempDir folder;
    must(save_model(graph, folder / "m.pt2"));
    return read_file(folder / "m.pt2");
  };
  const Files original = files_of(data_path("features.default.pt2"));
  const std::string wanted = result(zipped(original));
  for (const char* root : {"", "./", "Downloads/my model (1)/"})
    EXPECT_TRUE(result(zipped(original, root)) == wanted) << root;

  Files littered = original, windows;
  for (const char* name : {"models/", "__MACOSX/models/._model.json", "models/._model.json", "data/.DS_Store",
                           "extra/Thumbs.db", "models/model.json~"})
    littered[name] = Bytes::own("");
  for (const std::string& json : as_editors_save(json_in(original).dump(2, ' ', true))) {
    littered[program_file] = Bytes::own(json);
    littered["archive_format"] = Bytes::own("\xEF\xBB\xBFpt2\r\n");
    EXPECT_TRUE(result(zipped(littered)) == wanted);
  }
  for (const auto& [name, data] : original) {
    std::string path = name;
    std::ranges::replace(path, '/', '\\');
    windows[path] = data;
  }
  EXPECT_TRUE(result(zipped(windows, "root\\")) == wanted);
  EXPECT_EQ(text_of(must(read(edited("/schema_version/minor", 999)))), text_of(must(read(original))));
}

TEST(Repacked, TextsAndConfigsReadTheSame) {
  const TempDir folder;
  for (const std::string& text : as_editors_save("weft 1\n# A note\ninput %x: f32[2]\noutput %x\nend\n")) {
    write_file(folder / "m.weft", text);
    EXPECT_EQ(text_of(must(load_model(context(), folder / "m.weft"))), "input %x: f32[2]\noutput %x\n");
  }
  for (const std::string& json : as_editors_save("{\n\"verify\": {\"iterations\": 3}\n}\n"))
    EXPECT_EQ(must(parse_config(context(), json)).verify.iterations, 3);
  write_file(folder / "m.weft", utf16(u"weft 1 input %\"é€😀\": f32[] end", true));
  EXPECT_EQ(must(load_model(context(), folder / "m.weft")).inputs()[0].name(), "é€😀");
  EXPECT_THAT(load_error("m.weft", utf16(u"weft 1 #😀", true).substr(0, 20)), HasSubstr("the UTF-16 text is damaged"));
}

TEST(Damaged, OtherKindsOfFileAreNamed) {
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n";
  const std::tuple<std::string, std::string, std::string> cases[] = {
      {"m.pt2", "", "the file is empty"},
      {"m.pt2", pointer, "Git LFS pointer"},
      {"m.weft", pointer, "m.weft: this is a Git LFS pointer"},
      {"m.pt", "\x80\x02\x8a", "a pickle from torch.save"},
      {"m.pt2", read_file(data_path("features.calls.safetensors")), "a safetensors file"},
      {"m.zip", zipped({{"m.pt2", Bytes::own("PK")}}), "unpack it first"}};
  for (const auto& [name, content, message] : cases) EXPECT_THAT(load_error(name, content), HasSubstr(message));
  EXPECT_THAT(error_of(read_pt2(context(), Bytes::own("\x08\x09\x12\x07pytorch"))), HasSubstr("an ONNX model"));
  EXPECT_THAT(error_of(read_safetensors(Bytes::own(pointer))), HasSubstr("Git LFS pointer"));
  Files files = files_of(data_path("features.default.pt2"));
  files["data/weights/weight_0"] = Bytes::own(pointer);
  EXPECT_THAT(error_of(read(files)), HasSubstr("weight_0: this is a Git LFS pointer"));
}

TEST(Damaged, AnArchiveThatLacksItsLastByteIsTruncated) {
  const std::string archive = read_file(data_path("unknown.pt2"));
  for (const std::size_t lost : {1, 10, 22, 100})
    EXPECT_THAT(load_error("m.pt2", archive.substr(0, archive.size() - lost)), HasSubstr("truncated"));
}

TEST(Damaged, AViewOutsideItsStorageOrASizeThatOverflows) {
  const auto strided = [](const std::string& base, int offset) {
    return load_error(
        "m.weft", fmt::format("weft 1 input %x: f32[4] %y = aten.sin(%x) %v = aten.as_strided({}, [2], [2], {}) end",
                              base, offset));
  };
  EXPECT_EQ(strided("%y", 1), "(no error)");
  EXPECT_EQ(strided("%x", 2), "(no error)");
  EXPECT_THAT(strided("%y", 2), HasSubstr("lies outside its storage: it needs 20 bytes of 16"));
  EXPECT_THAT(load_error("m.weft", "weft 1 input %x: f32[4294967296, 4294967296] end"), HasSubstr("overflows"));
  EXPECT_THAT(error_of(read(edited("/config/calls/tensor_meta/strides/0/as_int", INT64_MAX, weights_config))),
              HasSubstr("overflows"));
}

/// Returns the archive, edited so that its directory and the entry's header claim that `entry` is deflated and has this
/// size.
std::string claiming_size(std::string archive, const std::string& entry, std::uint32_t size) {
  for (const auto& [header, method] :
       {std::pair(archive.find("root/" + entry) - 30, 8), std::pair(archive.rfind("root/" + entry) - 46, 10)}) {
    archive[header + method] = 8;
    std::memcpy(&archive[header + method + 14], &size, sizeof size);
  }
  return archive;
}

TEST(Limits, AreRefusedBeforeAnythingIsInflatedOrBuilt) {
  const Bytes junk = Bytes::own("junk");
  const std::string archive = zipped(
      {{"archive_format", junk}, {"models/model.json", junk}, {"data/weights/a", junk}, {"data/weights/b", junk}});
  const std::string one_large = claiming_size(archive, "data/weights/a", 3'000'000'000);
  EXPECT_THAT(load_error("m.pt2", claiming_size(archive, program_file, 100'000'000)),
              HasSubstr("would inflate to 100000000 bytes"));
  EXPECT_THAT(load_error("m.pt2", one_large), HasSubstr("the compressed data is damaged"));
  EXPECT_THAT(load_error("m.pt2", claiming_size(one_large, "data/weights/b", 3'000'000'000)),
              HasSubstr("more than its limit"));
  EXPECT_THAT(load_error("m.weft", "weft 1 output " + std::string(100'000, '[')), HasSubstr("nested more than 100"));
  EXPECT_THAT(error_of(parse_config(context(), std::string(100'000, '['))), HasSubstr("nested more than 800"));
}

TEST(Limits, OfNodes) {
  const auto repeated = [](std::string_view part) {
    std::string text;
    for (int i = 0; i <= 1 << 22; ++i) text += part;
    return text;
  };
  EXPECT_THAT(load_error("m.weft", "weft 1 " + repeated("f()")), HasSubstr("more than 4194304 nodes"));
  EXPECT_THAT(error_of(detail::parse_json(repeated(R"("target")"))), HasSubstr("more than 4194304 nodes"));
}

/// Runs the checks of the libFuzzer targets on a few seeded mutations of each kind of file.
TEST(Damaged, NoChangeOfAFileUpsetsItsReader) {
  fuzz::Dice dice(0);
  const std::string archive = read_file(data_path("unknown.pt2"));
  const std::pair<Status (*)(std::string_view), std::string> seeds[] = {
      {fuzz::text, read_file(source_path("examples/decay.weft"))},
      {fuzz::sizes, "2*a*b + floor_div(c - 1, 3) - mod(max(a, 4), min(b, c))"},
      {fuzz::pt2, archive},
      {fuzz::safetensors, read_file(data_path("features.calls.safetensors"))}};
  for (const auto& [reader, seed] : seeds) {
    for (int i = 0; i < 40; ++i) {
      std::string input = seed;
      const char other = dice.pick(seed);
      input[dice.below(input.size())] = other;
      if (i % 8 == 0) input.resize(dice.below(input.size()));
      EXPECT_EQ(error_of(reader(input)), "(no error)") << input;
    }
  }
  for (int i = 0; i < 40; ++i) EXPECT_EQ(error_of(fuzz::pt2(*fuzz::mutated_archive(archive, dice))), "(no error)") << i;
}

}  // namespace
}  // namespace weft::test
