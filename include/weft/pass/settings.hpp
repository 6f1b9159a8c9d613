#pragma once
#include "weft/pass/pipeline_options.hpp"  // The declarations have moved there.
