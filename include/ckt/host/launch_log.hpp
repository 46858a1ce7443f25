// Which kernels the process has launched, the planners' helpers too, for tests of coverage.
#pragma once

#include <string>
#include <vector>

#include "ckt/host/kernel.hpp"

namespace ckt {

// Nothing is noted before this.
void start_launch_log();
void note_launch(const Kernel& kernel);
std::vector<std::string> launched_kernels();

}  // namespace ckt
