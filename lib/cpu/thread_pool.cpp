#include "ckt/cpu/thread_pool.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>

#include "ckt/cpu/support.hpp"

namespace ckt::cpu {
namespace {

// Long enough to bridge calls made in a Python loop; short enough to leave the cores to whichever
// pool runs next.
constexpr std::chrono::microseconds kSpinTime{200};

// A thread that finishes early stays awake so many spins more for the others. Asleep, it would be
// late for the next call, and make that one uneven too.
constexpr int kMostSpinsDuringCall = 15;

#if defined(__x86_64__)
constexpr uint64_t kStandardFloatMode = 0x1f80;
constexpr uint64_t kFloatStatusBits = 0x3f;
uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
void relax() { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
constexpr uint64_t kStandardFloatMode = 0;
constexpr uint64_t kFloatStatusBits = 0;
uint64_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
void relax() { asm volatile("isb"); }
#else
#error "The CPU back end needs x86-64 or AArch64."
#endif

// A caller that flushes subnormals would otherwise get bits that depend on which thread ran what.
class StandardFloatMode {
 public:
  StandardFloatMode() {
    if (differs()) set_float_mode(kStandardFloatMode);
  }
  ~StandardFloatMode() {
    if (differs()) set_float_mode(saved_);
  }

 private:
  bool differs() const { return (saved_ & ~kFloatStatusBits) != kStandardFloatMode; }
  const uint64_t saved_ = float_mode();
};

template <class Condition>
bool spin_until(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 32; ++i) {
      if (condition()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// Lets threads wait for a condition on atomics, with no system call unless one of them sleeps.
class Signal {
 public:
  template <class Condition>
  void wait_until(const Condition& condition) {
    while (!spin_until(condition)) {
      const uint32_t seen = epoch_;
      ++sleepers_;
      if (!condition()) syscall(SYS_futex, &epoch_, FUTEX_WAIT_PRIVATE, seen, nullptr);
      --sleepers_;
    }
  }

  // Call after making the condition true. Of the `waiters`, at least `wanted` will see it.
  void wake(int wanted, int waiters) {
    const int sleepers = sleepers_;
    const int missing = wanted - (waiters - sleepers);
    if (sleepers == 0 || missing <= 0) return;
    ++epoch_;
    syscall(SYS_futex, &epoch_, FUTEX_WAKE_PRIVATE, missing);
  }

 private:
  std::atomic<uint32_t> epoch_ = 0;
  std::atomic<int> sleepers_ = 0;
};

// Deals tasks out so that a thread meets the same ones in every call, and may find their data in
// its cache. A thread that has used up its share takes from the others.
class Shares {
 public:
  void deal(int64_t first, int64_t end, int threads) {
    count_ = threads;
    const int64_t each = (end - first) / threads, extra = (end - first) % threads;
    for (int i = 0; i < threads; ++i) {
      shares_[i].next.store(first, std::memory_order_relaxed);
      shares_[i].end = first += each + (i < extra);
    }
  }

  // Only for a thread that has claimed a task, so that one is sure to be left.
  int64_t take(int thread) {
    for (int i = thread % count_;; i = (i + 1) % count_) {
      Share& share = shares_[i];
      if (i != thread && share.next >= share.end) continue;
      if (const int64_t task = share.next++; task < share.end) return task;
    }
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };
  int count_ = 0;
  Share shares_[kMostThreads];
};

// Serves one call at a time. A worker looks at the job only while it holds one of its tasks, so
// the caller never waits for a worker that has yet to wake.
class Pool {
 public:
  // Runs tasks `first` to `end` - 1, unless another call has the pool.
  bool try_run(int64_t first, int64_t end, TaskFunction function, const void* context) {
    const int helpers = static_cast<int>(std::min<int64_t>(thread_count(), end - first)) - 1;
    if (helpers == 0 || is_taken_.exchange(true)) return false;
    function_ = function;
    context_ = context;
    shares_.deal(first, end, helpers + 1);
    has_failed_ = false;
    unfinished_ = end - first;
    unclaimed_ = end - first;
    work_posted_.wake(helpers, workers_);
    start_workers(helpers);

    run_unclaimed_tasks(0);
    wait_until(work_done_, [&] { return unfinished_ == 0; });
    std::exception_ptr error;
    error.swap(error_);
    is_taken_ = false;
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  template <class Condition>
  void wait_until(Signal& signal, const Condition& condition) {
    for (int spins = 0; spins < kMostSpinsDuringCall && unfinished_ > 0; ++spins) {
      if (spin_until(condition)) return;
      sched_yield();  // The late thread may be waiting for this core.
    }
    signal.wait_until(condition);
  }

  void run_unclaimed_tasks(int thread) {
    while (unclaimed_ > 0) {
      if (unclaimed_-- <= 0) return;
      try {
        if (!has_failed_) function_(context_, shares_.take(thread));
      } catch (...) {
        if (!has_failed_.exchange(true)) error_ = std::current_exception();
      }
      if (--unfinished_ == 0) work_done_.wake(1, 1);
    }
  }

  // Workers are detached and take no signals. If the system refuses one, the others do its share.
  void start_workers(int wanted) {
    if (workers_ >= wanted) return;
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    for (pthread_t thread;
         workers_ < wanted && pthread_create(&thread, nullptr, work, this) == 0;) {
      pthread_detach(thread);
      ++workers_;
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  // A worker inherits the standard floating-point mode from the call that starts it.
  static void* work(void* argument) {
    Pool& pool = *static_cast<Pool*>(argument);
    pthread_setname_np(pthread_self(), "ck_tile");
    const int thread = ++pool.numbered_workers_;
    while (true) {
      pool.wait_until(pool.work_posted_, [&] { return pool.unclaimed_ > 0; });
      pool.run_unclaimed_tasks(thread);
    }
  }

  std::atomic<bool> is_taken_ = false;
  int workers_ = 0;
  std::atomic<int> numbered_workers_ = 0;
  TaskFunction function_ = nullptr;
  const void* context_ = nullptr;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;

  // Each is polled, and so has a cache line of its own.
  alignas(128) std::atomic<int64_t> unclaimed_ = 0;
  Signal work_posted_;
  alignas(128) std::atomic<int64_t> unfinished_ = 0;
  Signal work_done_;
  Shares shares_;
};

// Never destroyed, as workers may still be running while the process exits.
alignas(Pool) unsigned char pool_storage[sizeof(Pool)];
Pool* const pool = new (pool_storage) Pool;

// A child has none of the workers, and perhaps half a call: it starts afresh.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { new (pool_storage) Pool; });

}  // namespace

void run_tasks(int64_t count, TaskFunction function, const void* context) {
  const StandardFloatMode mode;
  // While another call has the pool, this one works alone and asks again after each task.
  for (int64_t index = 0; index < count; ++index) {
    if (pool->try_run(index, count, function, context)) return;
    function(context, index);
  }
}

}  // namespace ckt::cpu
