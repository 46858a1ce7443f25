#include "fibre.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "ckt/host/errors.hpp"

// A switch saves what a call must preserve. Kernels leave the floating-point modes alone.
#ifndef CKT_SIM_UCONTEXT
asm(R"(
  .pushsection .text
  .globl ckt_switch_stack
  .hidden ckt_switch_stack
  .type ckt_switch_stack, %function
  .p2align 4
ckt_switch_stack:
)"
#ifdef __x86_64__
    R"(
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  # A return would be predicted from the lane just left, which is a call further on.
  pop %rax
  jmp *%rax
)"
#else
    R"(
  .macro ckt_move_registers move
  \move x29, x30, [sp, 0]
  \move x19, x20, [sp, 16]
  \move x21, x22, [sp, 32]
  \move x23, x24, [sp, 48]
  \move x25, x26, [sp, 64]
  \move x27, x28, [sp, 80]
  \move d8, d9, [sp, 96]
  \move d10, d11, [sp, 112]
  \move d12, d13, [sp, 128]
  \move d14, d15, [sp, 144]
  .endm
  sub sp, sp, 160
  ckt_move_registers stp
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ckt_move_registers ldp
  add sp, sp, 160
  // Clearing the link register ends a backtrace at a fibre's entry.
  mov x2, x30
  mov x30, xzr
  ret x2
)"
#endif
    R"(
  .size ckt_switch_stack, . - ckt_switch_stack
  .popsection
)");
#endif

namespace ckt::sim {
namespace {

// Whole pages of any size, and too much for one frame to step over.
constexpr size_t kGuardBytes = 64 << 10;
constexpr size_t kMappingBytes = kGuardBytes + Fibre::kStackBytes;

// All lanes use the same depths of their stacks, which would otherwise share cache sets.
size_t stagger(size_t index) { return index * 17 % 64 * 64; }

}  // namespace

Fibre::Fibre(size_t index) {
  void* mapping = mmap(nullptr, kMappingBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw DeviceError("the simulator could not map a lane's stack");
  mapping_ = static_cast<char*>(mapping);
  top_ = mapping_ + kMappingBytes - stagger(index);
  if (mprotect(mapping_ + kGuardBytes, kStackBytes, PROT_READ | PROT_WRITE) != 0) {
    munmap(mapping_, kMappingBytes);
    throw DeviceError("the simulator could not map a lane's stack");
  }
}

Fibre::~Fibre() {
  stack_.reset(mapping_ + kGuardBytes, kStackBytes);
  munmap(mapping_, kMappingBytes);
}

void Fibre::restart(void (*entry)()) {
  stack_.reset(mapping_ + kGuardBytes, kStackBytes);
#ifdef CKT_SIM_UCONTEXT
  getcontext(&state_);
  state_.uc_stack.ss_sp = mapping_ + kGuardBytes;
  state_.uc_stack.ss_size = static_cast<size_t>(top_ - mapping_) - kGuardBytes;
  state_.uc_link = nullptr;
  makecontext(&state_, entry, 0);
#else
  // The frame that ckt_switch_stack would have left had it been about to return to `entry`.
#ifdef __x86_64__
  constexpr int kSlots = 8, kReturnSlot = 6;  // Slot 7 is entry's own return address.
#else
  constexpr int kSlots = 20, kReturnSlot = 1;
#endif
  void** frame = reinterpret_cast<void**>(top_) - kSlots;
  std::fill_n(frame, kSlots, nullptr);
  frame[kReturnSlot] = reinterpret_cast<void*>(entry);
  state_ = frame;
#endif
}

}  // namespace ckt::sim
