// Fibres alone. This is built twice: with the hand-written switch, and with ucontext.
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>

#include "../../lib/sim/fibre.hpp"
#include "check.hpp"

using ckt::sim::Context;
using ckt::sim::Fibre;

namespace {

Context caller;
Fibre first(0), second(1);
double result;

// Holds enough live values across each pause to occupy the registers that a call preserves.
double churn(uint64_t seed, void (*pause)()) {
  uint64_t a = seed, b = a + 1, c = a + 2, d = a + 3, e = a + 4, f = a + 5;
  double x = seed, y = 2 * x;
  for (int round = 0; round < 10; ++round) {
    pause();
    a += f, b ^= a, c += b, d ^= c, e += d, f ^= e;
    x += y, y += f % 7;
  }
  return x + y + a;
}

}  // namespace

TEST(registers_survive_switches) {
  first.restart([] {
    result = churn(3, [] { first.switch_to(second); });
    first.switch_to(caller);
  });
  second.restart([] { churn(5, [] { second.switch_to(caller); }); });
  CHECK(churn(7, [] { caller.switch_to(first); }) == churn(7, [] {}));
  caller.switch_to(first);
  CHECK(result == churn(3, [] {}));
}

TEST(a_restarted_fibre_has_an_aligned_stack_and_can_catch) {
  second.restart([] {
    alignas(16) char local[16];
    char* volatile address = local;
    try {
      throw static_cast<int>(reinterpret_cast<uintptr_t>(address) % 16);
    } catch (int misalignment) {
      result = misalignment;
    }
    second.switch_to(caller);
  });
  result = -1;
  caller.switch_to(second);
  CHECK(result == 0);
}

TEST(an_overflow_meets_the_guard_pages) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core_file{};
    setrlimit(RLIMIT_CORE, &no_core_file);
    first.restart([] {
      volatile char too_large[Fibre::kStackBytes + 4096];
      for (volatile char& byte : too_large) byte = 0;
      _exit(0);
    });
    caller.switch_to(first);
  }
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child);
  CHECK(WIFSIGNALED(status) && (WTERMSIG(status) == SIGSEGV || WTERMSIG(status) == SIGBUS));
}
