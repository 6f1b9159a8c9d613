// Includes `Options` together with the `Observer` classes that `Options::observers` points to.
#pragma once

#include "weft/pass/observer.hpp"
#include "weft/pass/pipeline_options.hpp"
