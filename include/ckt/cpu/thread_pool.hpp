// The CPU back end's threads.
#pragma once

#include <cstdint>

namespace ckt::cpu {

using TaskFunction = void (*)(const void* context, int64_t index);

// Runs tasks 0 to count - 1, on the caller and on whichever workers turn up, and returns once all
// have ended. After a task throws, those not yet begun are skipped and the exception is rethrown.
// Tasks round to nearest and keep subnormals, whatever mode the caller is in.
void run_tasks(int64_t count, TaskFunction function, const void* context);

template <class Task>
void parallel_for(int64_t count, const Task& task) {
  run_tasks(
      count,
      [](const void* context, int64_t index) { (*static_cast<const Task*>(context))(index); },
      &task);
}

}  // namespace ckt::cpu
