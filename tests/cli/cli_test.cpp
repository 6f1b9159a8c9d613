#include <sys/wait.h>

#include <csignal>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "support/support.hpp"
#include "support/wrong_passes.hpp"
#include "weft/exec/host_kernels.hpp"
#include "weft/io/safetensors.hpp"

#include "weft/tool.hpp"

namespace weft::test {
namespace {

class CommandLine : public ::testing::Test {
 protected:
  CommandLine() { std::filesystem::copy_file(source_path("examples/towers.pt2"), folder / "m.pt2"); }

  /// Runs weft in `folder` and returns the exit status. The command `before` is run first, in the same shell.
  /// `piped` is written to weft's standard input.
  int weft(const std::string& arguments, const std::string& before = "true", const std::string& piped = "") {
    const TempDir logs;
    const std::string command =
        fmt::format("cd '{0}' && {1} && echo '{5}' | '{2}' {3} >'{4}/out' 2>'{4}/err'", folder.path().string(), before,
                    WEFT_CLI, arguments, logs.path().string(), piped);
    const int status = std::system(command.c_str());
    out = read_file(logs / "out");
    err = read_file(logs / "err");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  /// Runs the command line as a host's tool with the deliberately wrong passes added.
  int wrong_tool(const std::vector<std::string>& arguments) {
    return in_process(arguments, [](Context& host) -> Status {
      WEFT_TRY(host.registry<PassRegistry>().add(wrong_passes::dropped_alpha()));
      return host.registry<PassRegistry>().add(wrong_passes::guess_at_unknown_ops());
    });
  }

  /// Runs the command line in this process, as a host's tool with the additions that `extend` makes.
  int in_process(const std::vector<std::string>& arguments, Status (*extend)(Context&)) {
    std::vector<const char*> argv{"host"};
    for (const std::string& each : arguments) argv.push_back(each.c_str());
    ::testing::internal::CaptureStdout();
    ::testing::internal::CaptureStderr();
    const int status = run_tool(static_cast<int>(argv.size()), argv.data(), {.name = "host", .extend = extend});
    std::signal(SIGXFSZ, SIG_DFL);
    out = ::testing::internal::GetCapturedStdout();
    err = ::testing::internal::GetCapturedStderr();
    return status;
  }

  Tensor first_output(const std::string& name) const {
    const StoredTensor stored = must(load_safetensors(folder / name)).at("output_0");
    return must(
        Tensor::copy_of(contiguous_tensor(stored.dtype, {stored.sizes.begin(), stored.sizes.end()}), stored.data));
  }

  TempDir folder;
  std::string out, err;
};

TEST_F(CommandLine, SaysWhyItCannotUseAGpu) {
  EXPECT_EQ(weft("run m.pt2 --device cuda", "export CUDA_VISIBLE_DEVICES="), 1);
  EXPECT_THAT(err, HasSubstr("there is no usable GPU: "));
}

TEST_F(CommandLine, OptimisedModelsGiveTheSameResults) {
  ASSERT_EQ(weft("run m.pt2 --reference -o wanted.safetensors"), 0) << err;
  for (const std::string output : {"o.pt2", "o.weft"}) {
    ASSERT_EQ(weft("opt m.pt2 --freeze --explain --report r.json -o " + output), 0) << err;
    EXPECT_THAT(out, HasSubstr(output == "o.pt2" ? "aten.baddbmm" : "24 × aten.linear became weft.grouped_linear"));
    EXPECT_THAT(out, HasSubstr("at make_towers.py:"));
    const auto report = nlohmann::json::parse(read_file(folder / "r.json"));
    EXPECT_EQ(report["counters"]["batch_linear"], 2);
    EXPECT_TRUE(report["passes"][0]["seconds"].is_number() && report["remarks"][0]["message"].is_string());
    ASSERT_EQ(weft("run --threads 2 -o o.safetensors " + output), 0) << err;
    EXPECT_EQ(difference(first_output("wanted.safetensors"), first_output("o.safetensors")), "");
  }
}

TEST_F(CommandLine, EndsWithATableAndLeavesItsOwnOutputAlone) {
  ASSERT_EQ(weft("opt m.pt2 --freeze -o o.pt2"), 0) << err;
  EXPECT_THAT(out, ::testing::ContainsRegex(
                       "before +after\nnodes +76 +9\nGEMMs +49 +3\ncopies +1 +1\nweight bytes +405,508 +405,508\n$"));
  ASSERT_EQ(weft("opt o.pt2 --freeze -o again.pt2"), 0) << err;
  EXPECT_THAT(out, HasSubstr("rewrites: none"));
  EXPECT_TRUE(read_file(folder / "o.pt2") == read_file(folder / "again.pt2"));
}

TEST_F(CommandLine, NewWeightsGoIntoLiveAndFrozenModels) {
  StoredTensors shards[2];
  const Graph model = must(load_model(context(), folder / "m.pt2"));
  std::uint64_t seed = 0;
  for (const Value weight : model.inputs()) {
    if (!weight.input()->data) continue;
    StoredTensor& tensor = shards[seed % 2][weight.input()->target];
    tensor = {weight.dtype(), {}, must(Tensor::random(weight.meta(), seed + 1)).bytes()};
    for (const Size size : weight.sizes()) tensor.sizes.push_back(size.constant());
    ++seed;
  }
  must(save_safetensors(shards[0], folder / "a.safetensors"));
  must(save_safetensors(shards[1], folder / "b.safetensors"));
  ASSERT_EQ(weft("opt m.pt2 --weights a.safetensors b.safetensors --passes remove_unused -o new.pt2"), 0) << err;
  ASSERT_EQ(weft("opt new.pt2 --freeze --target inductor-cuda -o wanted.pt2"), 0) << err;
  ASSERT_EQ(weft("opt m.pt2 --freeze --target inductor-cuda -o frozen.pt2"), 0) << err;
  EXPECT_FALSE(read_file(folder / "frozen.pt2") == read_file(folder / "wanted.pt2"));
  ASSERT_EQ(weft("run wanted.pt2 -o wanted.safetensors"), 0) << err;
  for (const std::string weights : {"a.safetensors b.safetensors --verify", "new.pt2"}) {
    ASSERT_EQ(weft("opt frozen.pt2 -o o.pt2 --weights " + weights), 0) << err;
    EXPECT_EQ(out.find("verified: ") != std::string::npos, weights.ends_with("--verify"));
    ASSERT_EQ(weft("run o.pt2 -o o.safetensors"), 0) << err;
    EXPECT_EQ(difference(first_output("wanted.safetensors"), first_output("o.safetensors")), "");
    EXPECT_EQ(text_of(must(load_model(context(), folder / "o.pt2"))),
              text_of(must(load_model(context(), folder / "wanted.pt2"))));
  }
  ASSERT_EQ(weft("opt frozen.pt2 --weights new.pt2 --target cpu -o o.weft"), 0) << err;
  EXPECT_THAT(read_file(folder / "o.weft"), HasSubstr("weft.grouped_linear"));
  // A pipe can be read only once.
  ASSERT_EQ(weft("opt frozen.pt2 --weights new.pt2 --config /dev/stdin -o o.pt2", "true", R"({"max_rewrites": 0})"), 0)
      << err;
  EXPECT_THAT(out, HasSubstr("rewrites: none"));

  const std::pair<const char*, const char*> mistakes[] = {
      {"--weights a.safetensors -o bad.pt2", "frozen.pt2: the checkpoint lacks "},
      {"--weights a.safetensors a.safetensors -o bad.pt2", "a.safetensors: an earlier file has "},
      {"--weights wanted.pt2 -o bad.pt2", "wanted.pt2: the model is frozen"},
      {"--weights new.pt2 --training -o bad.pt2", "cannot be trained"},
      {"--weights new.pt2 -o new.pt2", "writing it would destroy new.pt2"}};
  for (const auto& [arguments, message] : mistakes) {
    EXPECT_EQ(weft(std::string("opt frozen.pt2 ") + arguments), 1);
    EXPECT_THAT(err, HasSubstr(message));
  }
  EXPECT_FALSE(std::filesystem::exists(folder / "bad.pt2"));
}

TEST_F(CommandLine, AConfigChangesTheCostsOfTheChosenTarget) {
  ASSERT_EQ(weft("opt m.pt2 --freeze --target inductor-cuda -o o.pt2"), 0) << err;
  EXPECT_THAT(out, HasSubstr("batch_linear"));
  write_file(folder / "c.json",
             R"({"cost_model": {"kernel_ns": 0, "product_ns": 0, "bias_ns": 0, "tensor_ns": 0, "uncertainty": 0.99}})");
  for (const std::string flags : {"--target inductor-cuda --config c.json", "--config c.json --target inductor-cuda"}) {
    ASSERT_EQ(weft("opt m.pt2 --freeze -o o.pt2 " + flags), 0) << err;
    EXPECT_THAT(out, Not(HasSubstr("batch_linear")));
  }
  write_file(folder / "c.json", R"({"served_sizes": {"rows[0]": 8}})");
  EXPECT_EQ(weft("opt m.pt2 --config c.json -o o.pt2"), 1);
  EXPECT_THAT(err, HasSubstr("c.json: served_sizes: \"rows[0]\": there is no input or symbol"));
}

TEST_F(CommandLine, AVerifiedModelIsWritten) {
  write_file(folder / "c.json", R"({"verify": {"iterations": 2, "precision": 1e-5, "seed": 7}})");
  ASSERT_EQ(weft("opt --verify --config c.json --report r.json -o o.pt2 " +
                 source_path("tests/data/features.core.pt2").string()),
            0)
      << err;
  EXPECT_THAT(out, HasSubstr("\nverified: the whole model agrees"));
  EXPECT_EQ(nlohmann::json::parse(read_file(folder / "r.json"))["verification"]["verdict"], "verified");
  EXPECT_EQ(error_of(load_model(context(), folder / "o.pt2")), "(no error)");
}

TEST_F(CommandLine, AFailedVerificationWritesOnlyAReproducer) {
  const std::string model = folder / "t.weft", output = folder / "o.pt2", reproducer = output + ".reproducer.weft";
  write_file(
      model,
      R"(weft 1 input %x: f32[4] %s = aten.sin(%x) %y = aten.sub.Tensor(%x, %s, alpha=2) @"net.py":5 in "head" output %y end)");
  ASSERT_EQ(
      wrong_tool({"opt", model, "-o", output, "--passes", "dropped_alpha", "--verify", "--report", folder / "r.json"}),
      1);
  EXPECT_THAT(err, ::testing::AllOf(HasSubstr("in the pass dropped_alpha at net.py:5, head"), HasSubstr(reproducer)));
  EXPECT_THAT(folder.names(), ElementsAre("m.pt2", "o.pt2.reproducer.weft", "t.weft"));
  EXPECT_EQ(wrong_tool({"opt", reproducer, "-o", folder / "o.weft", "--passes", "dropped_alpha", "--verify"}), 1);
  EXPECT_THAT(err, HasSubstr("verification failed at rewrite 1"));
}

TEST_F(CommandLine, AnInconclusiveVerificationIsStatusThree) {
  write_file(folder / "t.weft", "weft 1 input %x: f32[4] %y: f32[4] = unknown<> host.twice(%x) output %y end");
  EXPECT_EQ(wrong_tool({"opt", folder / "t.weft", "-o", folder / "o.weft", "--passes", "guess", "--verify"}), 3);
  EXPECT_THAT(out, ::testing::AllOf(HasSubstr("\ninconclusive: guess ("), Not(HasSubstr("verified"))));
  EXPECT_THAT(folder.names(), ElementsAre("m.pt2", "o.weft", "t.weft"));
}

TEST_F(CommandLine, TheOutputIsDeterministicAndMayReplaceTheInput) {
  ASSERT_EQ(weft("opt --passes batch_linear,constant_fold m.pt2 -o o.pt2"), 0) << err;
  ASSERT_EQ(weft("opt --passes batch_linear,constant_fold m.pt2 -o m.pt2"), 0) << err;
  EXPECT_TRUE(read_file(folder / "m.pt2") == read_file(folder / "o.pt2"));
}

TEST_F(CommandLine, InputsAreKeyedByNameAndTakeTheModelsStrides) {
  write_file(folder / "t.weft",
             "weft 1 input %x: u8[2, 2]{1, 2} %t = aten.t(%x) %y = aten.view(%t, [4]) output %y end");
  must(save_safetensors({{"x", {DType::u8, {2, 2}, Bytes::own("\1\2\3\4")}}}, folder / "in.safetensors"));
  ASSERT_EQ(weft("run t.weft --inputs in.safetensors"), 0) << err;
  EXPECT_EQ(out, "output_0: u8[4] = [1, 3, 2, 4]\n");
  EXPECT_EQ(weft("run m.pt2 --inputs in.safetensors"), 1);
  EXPECT_THAT(err, HasSubstr("in.safetensors: there is no tensor \"features\"; it has: x"));

  write_file(folder / "t.weft",
             "weft 1 input %x: u8[2, 2]{1, 4; 1} %s = aten.as_strided(%x, [2], [4], 2) %l = aten.to.dtype(%s, i64) "
             "%y = aten.mul.Tensor(%l, 12345678) output %y end");
  ASSERT_EQ(weft("run t.weft --inputs in.safetensors"), 0) << err;
  EXPECT_EQ(out, "output_0: i64[2] = [37037034, 49382712]\n");
  write_file(folder / "t.weft", "weft 1 input %x: u8[4] end");
  EXPECT_EQ(weft("run t.weft --inputs in.safetensors"), 1);
  EXPECT_THAT(err, HasSubstr("in.safetensors: tensor \"x\" is u8[2, 2], but the model takes u8[4]"));
}

TEST_F(CommandLine, AProfileMarksTheReferenceKernels) {
  write_file(folder / "t.weft",
             "weft 1 input %x: f32[4, 4] %a = aten.mm(%x, %x) %y = aten.cumsum(%a, 0) output %y end");
  ASSERT_EQ(weft("bench t.weft --profile --json --seconds 0"), 0) << err;
  const nlohmann::json steps = nlohmann::json::parse(out)["steps"];
  ASSERT_EQ(steps.size(), 2U);
  EXPECT_EQ(steps[0]["description"], "aten.mm (%a)");
  EXPECT_EQ(steps[0]["reference"], false);
  EXPECT_EQ(steps[1]["reference"], true);
  EXPECT_GT(steps[1]["median_us"], 0);
  ASSERT_EQ(weft("bench t.weft --profile --seconds 0"), 0) << err;
  EXPECT_THAT(out, HasSubstr("aten.mm (%a)\n"));
  EXPECT_THAT(out, HasSubstr("aten.cumsum (%y)  [reference]\n"));
  EXPECT_EQ(weft("bench t.weft --profile --device cuda"), 1);
  EXPECT_THAT(err, HasSubstr("--profile works only on the CPU"));
}

TEST_F(CommandLine, BenchShowAndPasses) {
  ASSERT_EQ(weft("bench m.pt2 --json --seconds 0 --threads 1"), 0) << err;
  EXPECT_GT(nlohmann::json::parse(out)["median_us"], 0);
  ASSERT_EQ(weft("show m.pt2"), 0) << err;
  EXPECT_THAT(out, HasSubstr("input %features: f32[48, 768]"));
  ASSERT_EQ(weft("show m.pt2 --dot"), 0) << err;
  EXPECT_THAT(out, HasSubstr("digraph"));
  ASSERT_EQ(weft("passes"), 0) << err;
  EXPECT_THAT(out, HasSubstr("max_fuse_set_size = 300"));
  ASSERT_EQ(weft("opt --help"), 0) << err;
  EXPECT_THAT(out, HasSubstr("--freeze"));
}

TEST_F(CommandLine, OpsListsTheTable) {
  ASSERT_EQ(weft("ops"), 0) << err;
  EXPECT_THAT(out, HasSubstr("aten.cumsum(Tensor self, int dim, DType? dtype=None)\n"
                             "    traits: reduction; batch rule: yes; kernels: reference\n"));
  ASSERT_EQ(weft("ops --json"), 0) << err;
  std::map<std::string, nlohmann::json> ops;
  Context again;
  for (const nlohmann::json& op : nlohmann::json::parse(out)) {
    const std::string name = op["name"];
    ops[name] = op;
    must(again.add_op(op["schema"].get<std::string>(), {.infer = [](Call&) { return Status(); }}));
    const auto fields = [](const Param& p) {
      return std::tie(p.name, p.kind, p.optional, p.written, p.list, p.broadcast_length, p.fallback);
    };
    EXPECT_TRUE(std::ranges::equal(again.find_op(name)->params, context().find_op(name)->params, {}, fields, fields))
        << op["schema"];
  }
  EXPECT_EQ(ops.size(), context().op_names().size());
  EXPECT_THAT(ops["aten.baddbmm"]["kernels"], ElementsAre("reference", "cpu", "cuda"));
  EXPECT_THAT(ops["aten.baddbmm"]["traits"], ElementsAre("gemm", "decomposition"));
  EXPECT_TRUE(ops["aten.conv2d"]["batch_rule"] == true && ops["aten.sym_size.int"]["batch_rule"] == false);
}

TEST_F(CommandLine, AHostsKernelServesEveryCommand) {
  const auto extend = [](Context& host) -> Status {
    WEFT_TRY(host.add_op("npu.seven(Tensor x)", {.infer = [](Call& call) { return call.result(call.self()); }}));
    return add_kernel(host, "npu.seven", [](const HostCall& call) {
      std::ranges::fill(elements<float>(call.results[0]), 7.F);
      return Status();
    });
  };
  const std::string model = folder / "s.weft";
  write_file(model,
             "weft 1 input %x: f32[2] %c = aten.ones([2]) %s = npu.seven(%c) %y = npu.seven(%x) "
             "%z = aten.add.Tensor(%y, %s) output %z end");
  const auto printed = [&](const std::vector<std::string>& arguments) {
    EXPECT_EQ(in_process(arguments, extend), 0) << err;
    return out;
  };
  EXPECT_THAT(printed({"opt", model, "-o", model, "--freeze", "--verify", "--explain"}),
              ::testing::AllOf(HasSubstr("npu.seven became constant"), HasSubstr("verified"), Not(HasSubstr("apart"))));
  EXPECT_THAT(printed({"run", model}), HasSubstr("14"));
  EXPECT_THAT(printed({"bench", model, "--seconds", "0", "--json"}), HasSubstr("median_us"));
  EXPECT_THAT(printed({"ops"}), HasSubstr("npu.seven(Tensor x)\n    traits: none; batch rule: no; kernels: reference"));
}

TEST_F(CommandLine, TheOutputIsTheSameOnAnyNumberOfThreads) {
  ASSERT_EQ(weft("opt m.pt2 --freeze --threads 1 -o one.pt2"), 0) << err;
  ASSERT_EQ(weft("opt m.pt2 --freeze --threads 3 -o three.pt2"), 0) << err;
  EXPECT_TRUE(read_file(folder / "one.pt2") == read_file(folder / "three.pt2"));
  EXPECT_EQ(weft("opt m.pt2 --threads -1 -o none.pt2"), 2);
}

TEST_F(CommandLine, WeightsThatAreTruncatedWhileInUseAreAnError) {
  must(save_model(graph_of("parameter %w: u8[20000000] %y = aten.amax(%w) output %y"), folder / "big.weft"));
  const std::string model = folder / "big.weft", weights = weights_path(model);
  const auto extend = [&](Context& host) {
    const auto truncate = [&](PassContext& pass) {
      std::filesystem::resize_file(weights, 0);
      return pass.rewriter.graph().inputs()[0].input()->data.text().back() == 'x' ? Status() : invalid("it was read");
    };
    return host.registry<PassRegistry>().add({"truncate", Stage::pre_grad, "", truncate});
  };
  const char* argv[] = {"host", "opt", model.c_str(), "--passes", "truncate", "-o", model.c_str()};
  EXPECT_EXIT(run_tool(7, argv, {.name = "host", .extend = extend}), ::testing::ExitedWithCode(1), "truncated");
}

TEST_F(CommandLine, BadUsageIsStatusTwo) {
  for (const char* arguments :
       {"", "optimise m.pt2", "opt m.pt2", "opt m.pt2 -o o.txt", "opt m.pt2 -o o.pt2 --training --freeze",
        "opt m.pt2 -o o.pt2 --target gpu", "run m.pt2 --threads 0", "run m.pt2 --inputs ''", "run m.pt2 -o ''",
        "opt m.pt2 -o o.pt2 --config ''", "opt m.pt2 -o o.pt2 --passes batch_liner"}) {
    EXPECT_EQ(weft(arguments), 2) << arguments;
  }
  EXPECT_THAT(err, HasSubstr("did you mean \"batch_linear\"?"));
}

TEST_F(CommandLine, AFailureIsStatusOneAndLeavesNothingBehind) {
  const std::string model = read_file(folder / "m.pt2");
  const std::pair<std::string, std::string> cases[] = {
      {"opt gone.pt2 -o o.pt2", "gone.pt2: cannot read it"},
      {"opt m.pt2 -o no/o.pt2 --report r.json", "no/o.pt2: cannot write it"},
      {"opt m.pt2 -o o.pt2 --report no/r.json", "no/r.json: cannot write it"},
      {"opt m.pt2 -o o.pt2 --config m.pt2", "m.pt2: "},
      {"opt m.pt2 -o o.pt2 --report ./m.pt2", "would destroy m.pt2"},
      {"run m.pt2 -o m.pt2", "would destroy m.pt2"},
      {"run m.pt2 --device cuda --reference", "only on the CPU"}};
  for (const auto& [arguments, message] : cases) {
    EXPECT_EQ(weft(arguments), 1) << arguments;
    EXPECT_THAT(err, HasSubstr(message));
  }
  for (const std::string output : {"m.pt2", "o.weft"}) {
    EXPECT_EQ(weft("opt m.pt2 -o " + output, "ulimit -f 100"), 1);
    EXPECT_THAT(err, HasSubstr("File too large"));
  }
  EXPECT_THAT(folder.names(), ElementsAre("m.pt2"));
  EXPECT_TRUE(read_file(folder / "m.pt2") == model);
}

}  // namespace
}  // namespace weft::test
