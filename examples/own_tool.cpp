// All of weft's command line, with the additions of npu.hpp:
//
//     npu-opt opt model.pt2 -o fast.weft --target npu --verify
#include "npu.hpp"
#include "weft/pass/pipeline.hpp"
#include "weft/tool.hpp"

int main(int argc, char** argv) {
  const auto extend = [](weft::Context& context) -> weft::Status {
    WEFT_TRY(npu::add_ops(context));
    return context.registry<weft::PassRegistry>().add(npu::use_axpy());
  };
  const auto adjust = [](weft::Pipeline& pipeline) { pipeline.add_first_in_stage(npu::use_axpy()); };
  const auto target = std::make_shared<npu::Accelerator>();
  return weft::run_tool(argc, argv,
                        {.name = "npu-opt", .extend = extend, .targets = {{"npu", target}}, .adjust_pipeline = adjust});
}
