// The public C++ API, in namespace ckt::dispatcher. See docs/cpp.md.
#pragma once

#include "ckt/dispatcher/declarations.hpp"
#include "ckt/dispatcher/measuring.hpp"
#include "ckt/dispatcher/operations.hpp"
#include "ckt/dispatcher/registry.hpp"
#include "ckt/dispatcher/selection.hpp"
#include "ckt/dispatcher/tensor.hpp"
