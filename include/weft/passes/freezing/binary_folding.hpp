// Forwards to the header that now has these declarations.
#include "weft/passes/conv_bn.hpp"
