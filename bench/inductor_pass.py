"""Times Inductor's batch_linear against weft's, on levels of 32 parallel layers that are stacked and summed.

The two passes run alternately.
"""

import argparse
import json
import statistics
import time
from typing import Any

import torch
from timing import median_ratio, run
from torch._inductor import config
from torch._inductor.fx_passes.group_batch_fusion import group_batch_fusion_passes
from torch._subclasses import FakeTensorMode
from torch.fx import Graph, GraphModule, Node

NODES, WIDTH = 8000, 32
LEVELS = NODES // (2 * WIDTH + 2)


def levels() -> Graph:
    """The graph of pass_bench.cpp, as Dynamo would hand it to the pre-grad passes."""
    graph = Graph()

    def given(name: str) -> Node:
        node = graph.placeholder(name)
        node.meta["example_value"] = torch.empty(8, 8)
        return node

    def call(function: Any, *args: Any) -> Node:
        node = graph.call_function(function, args)
        node.meta["example_value"] = function(*torch.fx.map_arg(args, lambda arg: arg.meta["example_value"]))
        return node

    x = given("x")
    for weights in [[given(f"w_{level}_{i}") for i in range(WIDTH)] for level in range(LEVELS)]:
        parts = [call(torch.relu, call(torch.nn.functional.linear, x, w)) for w in weights]
        x = call(torch.sum, call(torch.stack, parts), 0)
    graph.output(x)
    return GraphModule(torch.nn.Module(), graph).graph


def inductor_seconds() -> float:
    with FakeTensorMode(), config.patch(pre_grad_fusion_options={"batch_linear": {}}):
        graph = levels()
        start = time.perf_counter()
        group_batch_fusion_passes(graph, pre_grad=True)
        seconds = time.perf_counter() - start
    if sum(node.target is torch.bmm for node in graph.nodes) != LEVELS:
        raise RuntimeError("Inductor did not fuse every level")
    return seconds


def weft_seconds() -> float:
    printed = run("weft_pass_bench", "--benchmark_filter=levels/batch_linear", "--benchmark_format=json")
    result = json.loads(printed)["benchmarks"][0]
    if result["nodes_left"] > NODES * 0.6:
        raise RuntimeError("weft did not fuse every level")
    return float(result["real_time"]) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    theirs, ours = zip(*((inductor_seconds(), weft_seconds()) for _ in range(parser.parse_args().turns)), strict=True)
    print(f"Inductor {torch.__version__}: {statistics.median(theirs):.2f} s")
    print(f"weft: {statistics.median(ours) * 1e3:.2f} ms, {median_ratio(theirs, ours):.0f} times as fast")


if __name__ == "__main__":
    main()
