#include <dnnl.hpp>
#include <unordered_map>
#include <vector>

#include "peers.hpp"

namespace weft::bench {

Run onednn_loop(Group group) {
  return [=] {
    for (const cpu::Gemm& g : group) {
      dnnl_sgemm('N', 'T', g.m, g.n, g.k, 1, g.a.data, g.k, g.b.data, g.k, 0, g.c.data, g.n);
      finish(g);
    }
  };
}

Run packed_onednn_loop(DType dtype, std::span<const cpu::AnyGemm> group) {
  using dnnl::memory;
  using Tag = memory::format_tag;
  using Type = memory::data_type;
  const Type type = dtype == DType::f32 ? Type::f32 : dtype == DType::bf16 ? Type::bf16 : Type::f16;
  const auto matrix = [&](memory::dim rows, memory::dim columns, Tag tag) {
    return memory::desc({rows, columns}, type, tag);
  };
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::stream stream(engine);
  std::vector<std::pair<dnnl::matmul, std::unordered_map<int, memory>>> calls;
  for (const cpu::AnyGemm& g : group) {
    const memory::desc a = matrix(g.m, g.k, Tag::ab), b = matrix(g.k, g.n, Tag::any), c = matrix(g.m, g.n, Tag::ab);
    const memory::desc bias = g.bias.data ? matrix(1, g.n, Tag::ab) : memory::desc();
    dnnl::post_ops last;
    if (g.bias.data) last.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(last);
    const dnnl::matmul::primitive_desc plan(engine, a, b, bias, c, attributes, /*allow_empty=*/true);
    if (!plan || std::string_view(plan.impl_info_str()).starts_with("ref")) return nullptr;
    const auto wrap = [&](const memory::desc& layout, const void* data) {
      return memory(layout, engine, const_cast<void*>(data));
    };
    memory given = wrap(matrix(g.k, g.n, Tag::ba), g.b.data), packed(plan.weights_desc(), engine);
    dnnl::reorder(given, packed).execute(stream, given, packed);
    std::unordered_map<int, memory> operands{
        {DNNL_ARG_SRC, wrap(a, g.a.data)}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_DST, wrap(c, g.c.data)}};
    if (g.bias.data) operands.emplace(DNNL_ARG_BIAS, wrap(bias, g.bias.data));
    calls.emplace_back(plan, operands);
  }
  // A stream does not keep its engine alive.
  return [calls, both = std::pair(engine, stream)] {
    for (const auto& [product, operands] : calls) product.execute(both.second, operands);
  };
}

}  // namespace weft::bench
