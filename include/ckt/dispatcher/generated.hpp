// What the generator's glue for a program's declarations calls, before main. Not public.
#pragma once

namespace ckt::dispatcher::detail {

// A set with no kernels is announced with a null row.
void add_generated_kernel(const char* set, const char* row, int priority);
void add_generated_code(const char* kernel, bool is_simulated, const char* begin, const char* end);

}  // namespace ckt::dispatcher::detail
