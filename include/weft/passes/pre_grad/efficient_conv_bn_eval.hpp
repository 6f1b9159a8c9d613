#pragma once
#include "weft/passes/conv_bn.hpp"  // The declarations have moved there.
