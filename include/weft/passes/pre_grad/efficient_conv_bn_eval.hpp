// Forwards to weft/passes/conv_bn.hpp, which declares `efficient_conv_bn_eval`.
#include "weft/passes/conv_bn.hpp"
