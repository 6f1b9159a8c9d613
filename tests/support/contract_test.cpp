// The judge of all other rewrite tests must itself be able to fail.
#include "support/support.hpp"

namespace weft::test {
namespace {

std::string violation(const std::string& before, const std::string& after, Contract contract = {}) {
  const std::string head = "input %x: f32[3, 3] buffer %state: f32[3, 3] ";
  return contract_violation(graph_of(head + before), graph_of(head + after), contract);
}

TEST(ContractJudge, AcceptsAnEquivalentGraph) {
  EXPECT_EQ(violation("%y = aten.add.Tensor(%x, %x) output %y", "%y = aten.mul.Tensor(%x, 2) output %y"), "");
}

TEST(ContractJudge, SeesEachKindOfViolation) {
  const std::string plain = "%y = aten.sin(%x) output %y ";
  EXPECT_THAT(violation(plain, "%y = aten.cos(%x) output %y"), HasSubstr("output 0: element"));
  EXPECT_THAT(violation(plain, plain + "%z = aten.neg_(%x)"), HasSubstr("input 0 afterwards"));
  EXPECT_THAT(violation(plain, plain + "%z = aten.add_.Tensor(%state, 1)"), HasSubstr("weight state"));
  EXPECT_THAT(violation(plain + "%z = aten.sin(%x) output %z", plain + "output %y"), HasSubstr("sharing with outputs"));
  EXPECT_THAT(violation("%y = aten.clone(%x) output %y", "output %x"), HasSubstr("input"));
  EXPECT_THAT(violation("%y = aten.clone(%state) output %y", "output %state"), HasSubstr("call 2, output 0"));
  EXPECT_THAT(violation(plain, "%t = aten.t(%x) %c = aten.contiguous(%t) %s = aten.sin(%c) %y = aten.t(%s) output %y"),
              HasSubstr("strides"));
}

}  // namespace
}  // namespace weft::test
