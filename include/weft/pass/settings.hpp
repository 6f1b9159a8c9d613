// Another name for pipeline_options.hpp, kept for source compatibility.
#include "weft/pass/pipeline_options.hpp"
