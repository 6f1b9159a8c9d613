#include <dnnl.hpp>
#include <unordered_map>
#include <vector>

#include "peers.hpp"

namespace weft::bench {

Run onednn_loop(Group group) {
  return [=] {
    for (const cpu::Gemm& g : group)
      dnnl_sgemm('N', 'T', g.m, g.n, g.k, 1, g.a.data, g.k, g.b.data, g.k, 0, g.c.data, g.n);
  };
}

Run packed_onednn_loop(Group group) {
  using dnnl::memory;
  using Tag = memory::format_tag;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::stream stream(engine);
  std::vector<std::pair<dnnl::matmul, std::unordered_map<int, memory>>> calls;
  for (const cpu::Gemm& g : group) {
    const auto matrix = [](memory::dim rows, memory::dim columns, Tag tag) {
      return memory::desc({rows, columns}, memory::data_type::f32, tag);
    };
    const memory::desc a = matrix(g.m, g.k, Tag::ab), b = matrix(g.k, g.n, Tag::any), c = matrix(g.m, g.n, Tag::ab);
#if DNNL_VERSION_MAJOR < 3
    const dnnl::matmul::primitive_desc plan(dnnl::matmul::desc(a, b, c), engine);
#else
    const dnnl::matmul::primitive_desc plan(engine, a, b, c);
#endif
    memory given(matrix(g.k, g.n, Tag::ba), engine, const_cast<float*>(g.b.data)), packed(plan.weights_desc(), engine);
    dnnl::reorder(given, packed).execute(stream, given, packed);
    calls.emplace_back(plan, std::unordered_map<int, memory>{{DNNL_ARG_SRC, {a, engine, const_cast<float*>(g.a.data)}},
                                                             {DNNL_ARG_WEIGHTS, packed},
                                                             {DNNL_ARG_DST, {c, engine, g.c.data}}});
  }
  // A stream does not keep its engine alive.
  return [calls, both = std::pair(engine, stream)] {
    for (const auto& [product, operands] : calls) product.execute(both.second, operands);
  };
}

}  // namespace weft::bench
