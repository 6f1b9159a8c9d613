// io/, and the files in stored/, which the release wrote. Beside each model are the results that it then gave.
#include <fstream>
#include <sstream>

#include "common.hpp"
#include "weft/exec/executor.hpp"
#include "weft/io/config.hpp"
#include "weft/io/model.hpp"
#include "weft/io/safetensors.hpp"
#include "weft/ir/print.hpp"

namespace release {
namespace {

std::string content_of(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

Tensor tensor_of(const StoredTensor& tensor) {
  const auto& [dtype, sizes, data] = tensor;
  return must(Tensor::copy_of(contiguous_tensor(dtype, {sizes.begin(), sizes.end()}), data));
}

void expect_stored_results(const Graph& graph, const std::string& name) {
  const StoredTensors wanted = must(load_safetensors(stored(name + ".results.safetensors")));
  const std::vector<Tensor> got = must(must(Executor::create(graph)).run(must(random_inputs(graph))));
  ASSERT_EQ(got.size(), wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    const std::vector<double> values = must(tensor_of(wanted.at(fmt::format("output_{}", i))).values());
    EXPECT_THAT(must(got[i].values()), ::testing::Pointwise(::testing::DoubleNear(1e-4), values)) << name << i;
  }
}

TEST(Release01, StoredModelsOpenWhole) {
  for (const std::string name : {"frozen", "features", "statements", "unknown"}) {
    const std::filesystem::path path = stored(name + ".weft");
    std::vector<std::string> warnings;
    const PrintedGraph printed = print(must(load_model(context(), path, &warnings)));
    const std::string text = content_of(path);
    EXPECT_EQ(printed.text.substr(printed.text.find('\n')), text.substr(text.find('\n'))) << name;
    EXPECT_TRUE(warnings.empty());
    const StoredTensors weights = must(read_safetensors(Bytes::own(content_of(weights_path(path)))));
    ASSERT_EQ(printed.payloads.size(), weights.size()) << name;
    for (const Payload& payload : printed.payloads) EXPECT_EQ(payload.data.text(), weights.at(payload.key).data.text());
  }
}

TEST(Release01, StoredModelsGiveTheirResults) {
  for (const std::string name : {"frozen", "features"}) {
    Graph graph = must(load_model(context(), stored(name + ".weft")));
    expect_stored_results(graph, name);
    must(optimize(graph, {.contract = {Mode::frozen}}));
    const std::filesystem::path archive = scratch("model.pt2");
    must(save_model(graph, archive));
    expect_stored_results(must(read_pt2(context(), Bytes::own(content_of(archive)))), name);
    std::filesystem::remove(archive);
  }
}

TEST(Release01, AModelWhoseSavingWasCutShortOpens) {
  expect_stored_results(must(load_model(context(), stored("pending.weft"))), "frozen");
}

TEST(Release01, SafetensorsAreSavedAsBefore) {
  const std::filesystem::path path = scratch("inputs.safetensors");
  must(save_safetensors(must(load_safetensors(stored("inputs.safetensors"))), path));
  EXPECT_EQ(content_of(path), content_of(stored("inputs.safetensors")));
  std::filesystem::remove(path);
}

TEST(Release01, TheStoredConfigMeansTheSame) {
  Options options = must(parse_config(context(), content_of(stored("config.json"))));
  const auto [mode, inputs_may_overlap, free_outputs, may_reassociate] = options.contract;
  EXPECT_TRUE(mode == Mode::frozen && inputs_may_overlap && free_outputs && !may_reassociate);
  EXPECT_TRUE(options.permute_fusion && options.allow_tf32 && !options.allow_cublas && options.max_rewrites == 500);
  EXPECT_TRUE(options.verify.iterations == 2 && options.verify.precision == 0.01 && options.verify.seed == 7);
  EXPECT_EQ(options.pass_options["batch_linear"].size(), 9U);
  EXPECT_TRUE(options.pass_options["batch_linear"]["min_fuse_set_size"] == 3);
  EXPECT_TRUE(options.pass_options["batch_relu"]["max_fuse_set_size"] == 40);
  EXPECT_TRUE(options.pass_options["constant_fold"]["max_growth"] == 2);
  EXPECT_TRUE(options.pass_options["constant_fold"]["small_bytes"] == 1024);
}

}  // namespace
}  // namespace release
