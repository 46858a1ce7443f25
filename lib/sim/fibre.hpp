// Fibres: stacks that take turns on one thread.
#pragma once

#include <cstddef>

#include "sanitizers.hpp"

// swapcontext makes a system call on every switch, so it is only the fallback.
#if !defined(CKT_SIM_UCONTEXT) && \
    !(defined(__ELF__) && defined(__LP64__) && (defined(__x86_64__) || defined(__aarch64__)))
#define CKT_SIM_UCONTEXT
#endif

#ifdef CKT_SIM_UCONTEXT
#include <ucontext.h>
#else
extern "C" __attribute__((visibility("hidden"))) void ckt_switch_stack(void** save,
                                                                       void* resume) noexcept;
#endif

namespace ckt::sim {

// Where a suspended fibre, or the thread's own stack, goes on.
class Context {
 public:
  Context() = default;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // Suspends the running code in this context, and resumes `next`.
  void switch_to(Context& next) noexcept {
    stack_.leave_for(next.stack_);
#ifdef CKT_SIM_UCONTEXT
    swapcontext(&state_, &next.state_);
#else
    ckt_switch_stack(&state_, next.state_);
#endif
  }

 protected:
  [[no_unique_address]] SanitizedStack stack_;
#ifdef CKT_SIM_UCONTEXT
  ucontext_t state_{};
#else
  void* state_ = nullptr;  // The stack pointer; the registers lie on the stack.
#endif
};

// A context with a stack of its own, above guard pages.
class Fibre : public Context {
 public:
  static constexpr size_t kStackBytes = 256 << 10;

  // Fibres that run in turn should have successive indices. Throws DeviceError without memory.
  explicit Fibre(size_t index);
  ~Fibre();

  // Drops what was running, without unwinding. The next switch here calls `entry`, which must
  // not return.
  void restart(void (*entry)());

 private:
  char* mapping_;
  char* top_;
};

}  // namespace ckt::sim
