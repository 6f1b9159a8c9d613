// Includes everything that weft's own passes are written with: the interface of a pass, and the namespace
// `pass_helpers`. A host's passes can use all of it too.
#pragma once

#include "weft/analysis/pieces.hpp"
#include "weft/analysis/weights.hpp"
#include "weft/ir/estimate.hpp"
#include "weft/ir/queries.hpp"
#include "weft/ops/fused.hpp"
#include "weft/pass/pass.hpp"
#include "weft/passes/helpers/casts.hpp"
#include "weft/passes/helpers/joins.hpp"
#include "weft/passes/helpers/matrix_product.hpp"
#include "weft/passes/helpers/reshaping.hpp"
