#include <thread>

#include "exec/running.hpp"

namespace weft::test {
namespace {

TEST(Executor, ListsEveryMissingKernelBeforeItRuns) {
  EXPECT_EQ(error_of(run("input %x: f32[1, 1, 2, 2] %a = aten.dropout(%x, 0.5, true) unknown host.op(%a)", {})),
            "the executor has no kernel for aten.dropout, host.op");
}

TEST(Executor, RunningOutOfMemoryIsAKindOfError) {
  // Twenty buffers of about 2^60 bytes overflow the plan's total size, so no allocation is even attempted. Each buffer
  // is read before and after the last total is known, so that no order of the steps lets two of them share memory.
  std::string text = "%t0 = aten.zeros([]) ";
  for (int i = 0; i < 20; ++i) {
    text += fmt::format("%z{0} = aten.zeros([268435456, 1000000000]) %s{0} = aten.sum(%z{0}) ", i);
    text += fmt::format("%t{1} = aten.add.Tensor(%t{0}, %s{0}) ", i, i + 1);
  }
  for (int i = 0; i < 20; ++i)
    text += fmt::format("%a{0} = aten.add.Tensor(%z{0}, %t20) %r{0} = aten.sum(%a{0}) output %r{0} ", i);
  EXPECT_EQ(run(text, {}).error().kind, Error::Kind::out_of_memory);
}

TEST(Executor, ChecksInputsAgainstSymbols) {
  Executor executor = must(Executor::create(
      graph_of("symbol n in [3, 5] input %x: f32[n] input %y: f32[2*n] %z = aten.cat([%x, %y]) output %z")));
  const auto with = [&](std::int64_t x, std::int64_t y, DType dtype = DType::f32) {
    return executor.run(std::vector{tensor({x}, Numbers(x), dtype), tensor({y}, Numbers(y))});
  };
  EXPECT_EQ(must(with(3, 6))[0].meta().numel(), 9);
  EXPECT_EQ(must(with(5, 10))[0].meta().numel(), 15);
  EXPECT_EQ(error_of(with(3, 8)),
            "input \"y\": expected f32[2*n], got f32[8]: an earlier dimension requires 2*n to be 6");
  EXPECT_THAT(error_of(with(6, 12)), HasSubstr("n would be 6, which is outside its range [3, 5]"));
  EXPECT_THAT(error_of(with(3, 6, DType::i8)), HasSubstr("got i8[3]"));
  EXPECT_THAT(error_of(executor.run({})), HasSubstr("takes 2 tensors, not 0"));
}

TEST(Executor, KeepsStateAndLeavesTheGraphsBytesAlone) {
  const Graph graph = graph_of(
      "buffer %count: i64[] buffer %tied: i64[] in \"count\" %next = aten.add.Tensor(%tied, 10) mutate %count = %next "
      "output %next");
  const double start = must(must(must(Executor::create(graph)).weight("count")).values())[0];
  for (int instance = 0; instance < 2; ++instance) {
    Executor executor = must(Executor::create(graph));
    for (const double added : {10, 20})
      EXPECT_THAT(must(must(executor.run({}))[0].values()), ElementsAre(start + added));
  }
}

TEST(Executor, ServesSeveralThreadsAtOnce) {
  const Graph graph = graph_of(
      "symbol n in [1, 64] input %x: f32[n, 32] parameter %w: f32[32, 32] with (\"prepack\"=\"true\") "
      "%a = aten.linear(%x, %w) %b = aten.sin(%a) %y = aten.linear(%b, %w) output %y");
  ThreadPool pool(2);
  Executor shared = must(Executor::create(graph, {.parallel = &pool}));
  Executor counter =
      must(Executor::create(graph_of("buffer %n: i64[] %next = aten.add.Tensor(%n, 1) mutate %n = %next")));
  const double start = must(must(counter.weight("n")).values())[0];
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (std::int64_t t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      Executor own = must(Executor::create(graph));
      for (std::int64_t i = 0; i < 60; ++i) {
        const std::vector x{must(Tensor::random(contiguous_tensor(DType::f32, {1 + i / 5 * 5, 32}), 100 * t + i))};
        EXPECT_EQ(must(must(shared.run(x))[0].values()), must(must(own.run(x))[0].values()));
        must(counter.run({}));
      }
    });
  }
  threads.clear();
  EXPECT_THAT(must(must(counter.weight("n")).values()), ElementsAre(start + 240));
}

TEST(Executor, KeepsThePlansOfSizesThatTakeTurns) {
  Executor executor = must(Executor::create(graph_of("symbol n input %x: f32[n] %y = aten.sin(%x)")));
  const std::vector one{tensor({1}, {0})}, two{tensor({2}, {0, 1})};
  const auto both = [&] { must(executor.run(one)), must(executor.run(two)); };
  EXPECT_GT(allocations_in(both), 0U);
  EXPECT_EQ(allocations_in(both), 0U);
}

/// Returns the bytes that the executor has packed after two calls, whose results must match the reference kernels.
std::size_t bytes_packed_for(const Graph& graph) {
  Executor tuned = must(Executor::create(graph)), plain = must(Executor::create(graph, {Kernels::reference}));
  const std::vector<Tensor> inputs = must(random_inputs(graph));
  for (int call = 0; call < 2; ++call) {
    const std::vector<Tensor> wanted = must(plain.run(inputs)), got = must(tuned.run(inputs));
    for (std::size_t i = 0; i < wanted.size(); ++i) EXPECT_EQ(difference(wanted[i], got[i]), "");
  }
  return tuned.packed_bytes();
}

TEST(Executor, PacksMarkedWeightsOnceAndEqualOnesTogether) {
  const auto packed_bytes = [](const std::string& more, Mode mode = Mode::frozen) {
    Graph graph = graph_of("input %x: f32[3, 8] parameter %w: f32[32, 8] %a = aten.linear(%x, %w) output %a " + more);
    const Graph before = graph;
    must(optimize(graph, {{mode}}, {"constant_fold", "prepack_weights"}));
    EXPECT_EQ(contract_violation(before, graph, {mode}), "");
    return bytes_packed_for(graph);
  };
  constexpr std::size_t one = sizeof(float) * 32 * 8;
  EXPECT_EQ(packed_bytes(""), one);
  EXPECT_EQ(packed_bytes("", Mode::inference), 0U);
  EXPECT_EQ(packed_bytes("%t = aten.t(%w) %v = aten.contiguous(%t) %b = aten.mm(%x, %v) output %b"), one);
  EXPECT_EQ(packed_bytes("parameter %k: f32[32, 3, 1] %b = aten.conv1d(%x, %k) output %b"),
            one + sizeof(float) * 32 * 3);
  EXPECT_EQ(packed_bytes("%v = aten.neg(%w) %b = aten.linear(%x, %v) output %b"), 2 * one);
}

TEST(Executor, PacksNoMarkedWeightThatChanges) {
  const std::string marked =
      R"(input %x: f32[3, 8] buffer %w: f32[32, 8] with ("prepack"="true") %y = aten.linear(%x, %w) output %y )";
  EXPECT_GT(bytes_packed_for(graph_of(marked)), 0U);
  EXPECT_EQ(bytes_packed_for(graph_of(marked + "%n = aten.neg_(%w)")), 0U);
}

TEST(Executor, AppliesAnActivationOnTheWayOnlyIfNothingElseReads) {
  const auto allocated = [](const std::string& more) {
    const Graph graph = graph_of("input %x: f32[16, 16] %a = aten.linear(%x, %x) %y = aten.tanh(%a) output %y " + more);
    Executor executor = must(Executor::create(graph));
    must(executor.run(must(random_inputs(graph))));
    return executor.allocated_bytes();
  };
  EXPECT_EQ(allocated(""), 1024U);
  EXPECT_EQ(allocated("output %a"), 2048U);
}

TEST(Executor, WriteBacksHappenTogether) {
  const std::vector inputs{tensor({1}, {1}), tensor({1}, {2})};
  must(run("input %a: f32[1] input %b: f32[1] mutate %a = %b mutate %b = %a", inputs));
  EXPECT_THAT(must(inputs[0].values()), ElementsAre(2));
  EXPECT_THAT(must(inputs[1].values()), ElementsAre(1));
}

TEST(Executor, AGrowingCacheTakesMemoryInProportionToWhatIsLive) {
  constexpr int count = 400;
  std::string text = "input %k0: f32[1, 256]";
  for (int i = 1; i <= count; ++i) text += fmt::format(" %k{} = aten.cat([%k{}, %k0])", i, i - 1);
  Executor executor = must(Executor::create(graph_of(text + fmt::format(" output %k{}", count))));
  const Tensor input = must(Tensor::random(contiguous_tensor(DType::f32, {1, 256}), 0));
  const Numbers cache = must(must(executor.run(std::vector{input}))[0].values());
  EXPECT_EQ(Numbers(cache.end() - 512, cache.end() - 256), must(input.values()));
  EXPECT_LE(executor.allocated_bytes(), 5 * cache.size() * sizeof(float));
}

TEST(Executor, AViewKeepsItsBufferFromBeingReused) {
  const std::string program =
      "input %x: f32[2] %a = aten.neg(%x) %v = aten.alias(%a) %b = aten.abs(%x) %c = aten.mul.Tensor(%b, 5) "
      "%d = aten.mul.Tensor(%c, 2) %y = aten.add.Tensor(%v, %d) output %y";
  EXPECT_THAT(must(must(run(program, {tensor({2}, {1, 2})}))[0].values()), ElementsAre(9, 18));
}

TEST(Executor, FaultsAtRunTimeAreErrorsThatNameTheNode) {
  const std::vector x{tensor({2}, {0, 7}, DType::i64)};
  EXPECT_EQ(error_of(run("input %x: i64[2] %y = aten.div.Tensor_mode(%x, %x, \"trunc\") @\"m.py\":3", x)),
            "%y = aten.div.Tensor_mode (m.py:3): integer division by zero");
  EXPECT_THAT(error_of(run("input %x: i64[2] parameter %w: f32[3, 2] %y = aten.embedding(%w, %x)", x)),
              HasSubstr("index 7 is out of range"));
  EXPECT_THAT(error_of(run("input %x: i64[2] %y = aten.as_strided(%x, [3], [1])", x)),
              HasSubstr("outside its storage"));
  EXPECT_THAT(error_of(run("symbol n input %x: i64[n] %n = aten.sym_numel(%x) %ok = python._operator.ge(%n, 3) "
                           "aten._assert_scalar(%ok, \"too short\")",
                           x)),
              HasSubstr("the assertion fails: too short"));
  EXPECT_THAT(error_of(run("symbol m symbol n input %a: i64[m] input %b: i64[n] mutate %a = %b",
                           {x[0], tensor({1}, {0}, DType::i64)})),
              HasSubstr("cannot be written back"));
  EXPECT_THAT(error_of(run("parameter %w: f32[2] nodata", {})), HasSubstr("\"w\" has no data"));
}

TEST(Executor, AFailedRunDoesNotKeepItsInputsAlive) {
  Executor executor =
      must(Executor::create(graph_of("input %x: f32[2] input %i: i64[1] %y = aten.gather(%x, 0, %i) output %y")));
  const std::vector<Tensor> inputs{must(Tensor::random({DType::f32, {2}}, 0)),
                                   must(Tensor::from_values({DType::i64, {1}}, std::array{7.0}))};
  EXPECT_FALSE(executor.run(inputs));
  EXPECT_EQ(inputs[0].owner().use_count(), 1);
}

TEST(Executor, IsNotGivenSlopesThatItCannotBroadcast) {
  EXPECT_THAT(error_of(try_graph("input %x: f32[1, 4, 9] input %w: f32[2, 2] %y = aten.prelu(%x, %w)")),
              HasSubstr("too many dimensions"));
}

TEST(Tensor, BorrowingChecksTheStorage) {
  std::array<float, 4> data{1, 2, 3, 4};
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(data));
  EXPECT_THAT(must(must(Tensor::borrow({DType::f32, {2}, Layout{{2}, 1}}, bytes)).values()), ElementsAre(2, 4));
  EXPECT_THAT(error_of(Tensor::borrow({DType::f32, {5}}, bytes)), HasSubstr("needs 20 bytes"));
  EXPECT_THAT(error_of(Tensor::borrow({DType::f32, {2}}, bytes.subspan(1))), HasSubstr("misaligned"));
}

TEST(Executor, ComputesTheResultsOfSeveralGroupsInTheirJoin) {
  const std::string head =
      "symbol n in [2, 64] hint 8 input %x: f32[n, 16] parameter %w: f32[16, 16] parameter %v: f32[32, 16] "
      "%a, %b = weft.grouped_linear([%x, %x], [%w, %v], [none, none]) "
      "%c = weft.grouped_linear.fused([%x, %x], [%v, %w], [none, none], [\"relu\", none], 1) "
      "%d = aten.linear(%x, %w) %e = aten.unsqueeze(%d, 1) %f = aten.squeeze.dim(%e, 1) ";
  for (const std::string join : {"%y = aten.cat([%b, %c, %x, %f, %a], 1) ", "%y = aten.stack([%a, %f], 1) "}) {
    // In `copying`, a second reader of each part forces the part into its own memory.
    const std::string text = head + join + "output %y ";
    Executor direct = must(Executor::create(graph_of(text)));
    Executor copying = must(Executor::create(graph_of(text + "keep %a keep %b keep %c keep %d")));
    const std::vector<Tensor> inputs{must(Tensor::random(contiguous_tensor(DType::f32, {5, 16}), 1))};
    const Tensor joined = must(direct.run(inputs))[0];
    EXPECT_EQ(difference(must(copying.run(inputs))[0], joined), "");
    EXPECT_LT(direct.allocated_bytes(), copying.allocated_bytes());
    if (join.find("cat") == std::string::npos) continue;
    EXPECT_EQ(direct.allocated_bytes(), joined.storage().size());
  }
}

}  // namespace
}  // namespace weft::test
