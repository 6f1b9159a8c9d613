// The main job, and all that it takes to write a pass or an observer.
#pragma once

#include "weft/optimize.hpp"
#include "weft/pass/options.hpp"
