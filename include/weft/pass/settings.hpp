// Forwards to weft/pass/pipeline_options.hpp, which declares `Options`.
#include "weft/pass/pipeline_options.hpp"
