#include "ckt/dispatcher/declarations.hpp"

DECL_KERNEL_SET(layers, .add(Signature(), Algorithm().tile(64, 64, 32).pipeline("mem")));
