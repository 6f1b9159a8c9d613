// Includes `optimize` and everything that is needed to write a pass or an observer.
#pragma once

#include "weft/optimize.hpp"
#include "weft/pass/options.hpp"
