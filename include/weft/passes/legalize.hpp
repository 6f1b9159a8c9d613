// The pass that brings a whole graph down to the nodes that its target can run.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Replaces each node that the target cannot run, which may be a call of an unknown op. In order of preference:
///
///     f(c_1, ..., c_n)  =  c                        a node on constants is folded
///     baddbmm(b, x, w)  =  bmm(x, w) + b            any other node is decomposed; see `OpDef::decompose`
///     f_(x)             =  f(x), or x.copy_(f(x))   an in-place op gives way to its functional twin
///
/// The nodes that this makes are treated in the same way, until the target can run them all. A node stays if that
/// fails, or if its replacement would break the `Contract`. A decomposition may round differently from its op, and is
/// used even where the result decides something discrete, since the target has no other way to compute that result.
///
/// If any such nodes are left, in the graph or in a subgraph, the pass fails. The error names each of their ops, with
/// the number of nodes and the reason for the first. The graph keeps the rewrites that were made.
///
/// No standard pipeline runs the pass. A host runs it last, so that the other passes see the larger ops. Its option is:
///
/// - `partial` (default false): leave such nodes to the host, and report them only as declined rewrites.
Pass legalize();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/legalize_impl.hpp"
#endif
