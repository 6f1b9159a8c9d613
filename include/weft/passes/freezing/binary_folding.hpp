// Forwards to weft/passes/conv_bn.hpp, which declares `binary_folding`.
#include "weft/passes/conv_bn.hpp"
