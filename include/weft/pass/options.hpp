// `Options`, and the observers that go into them.
#pragma once

#include "weft/pass/observer.hpp"
#include "weft/pass/pipeline_options.hpp"
