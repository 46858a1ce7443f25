// Preloaded, it makes a chosen one of a thread's allocations fail. Python's own are left alone.
#include <malloc.h>

#include <cerrno>
#include <cstdlib>
#include <new>

namespace {

[[gnu::tls_model("initial-exec")]] thread_local long countdown = 0;

void* allocate(size_t bytes, size_t alignment) {
  if (countdown > 0 && --countdown == 0) return nullptr;
  return memalign(alignment, bytes);
}

}  // namespace

// Counts from one, and zero is never. Gives what was left of the last count.
extern "C" long fail_allocation(long number) {
  const long left = countdown;
  countdown = number;
  return left;
}

extern "C" int posix_memalign(void** memory, size_t alignment, size_t bytes) {
  *memory = allocate(bytes, alignment);
  return *memory ? 0 : ENOMEM;
}

void* operator new(size_t bytes, std::align_val_t alignment) {
  if (void* memory = allocate(bytes, static_cast<size_t>(alignment))) return memory;
  throw std::bad_alloc();
}

void* operator new(size_t bytes) { return operator new(bytes, std::align_val_t{16}); }
