// Forwards to the header that now has these declarations.
#include "weft/pass/pipeline_options.hpp"
