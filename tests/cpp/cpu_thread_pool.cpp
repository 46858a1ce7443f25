// The pool and its thread count. Each case runs in a child, which reads the environment afresh.
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <thread>

#include "check.hpp"
#include "ckt/cpu/support.hpp"
#include "ckt/cpu/thread_pool.hpp"

using namespace ckt::cpu;

// The child leaves by exit(), so workers that held up the end of a process would trip the alarm.
template <class Action>
static void in_child(const char* threads, const Action& action) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    setenv("CK_TILE_NUM_THREADS", threads, 1);
    try {
      action();
    } catch (const check::Failure& failure) {
      std::printf("in the child: %s\n", failure.message.c_str());
      std::exit(1);
    }
    std::exit(0);
  }
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static bool runs_each_task_once(int count) {
  std::vector<int> runs(count);
  parallel_for(count, [&](int64_t task) { ++runs[task]; });
  return runs == std::vector<int>(count, 1);
}

// Returns only if so many threads are in tasks at the same time.
static void meet(int threads) {
  std::atomic<int> arrived = 0;
  parallel_for(threads, [&](int64_t) {
    for (++arrived; arrived < threads;) std::this_thread::yield();
  });
}

TEST(thread_count_follows_the_environment) {
  in_child(" 3 ", [] {
    setenv("OMP_NUM_THREADS", "5", 1);
    CHECK(thread_count() == 3);
  });
  in_child("", [] {
    setenv("OMP_NUM_THREADS", "5,2", 1);
    CHECK(thread_count() == 5);
  });
  in_child("", [] {
    setenv("OMP_NUM_THREADS", "many", 1);
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof(one), &one) == 0 && thread_count() == 1);
  });
  for (const char* malformed : {"0", "-2", "two", "2x", "1.5", "99999999999"}) {
    in_child(malformed,
             [] { CHECK_THROWS(std::invalid_argument, "CK_TILE_NUM_THREADS", thread_count()); });
  }
}

TEST(sleeping_workers_all_wake) {
  in_child("24", [] {
    for (int round = 0; round < 5; ++round, usleep(5000)) meet(24);
  });
}

TEST(concurrent_and_nested_callers) {
  in_child("4", [] {
    std::atomic<int> wrong = 0;
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 6; ++caller) {
      callers.emplace_back([&] {
        for (int call = 0; call < 2000; ++call) wrong += !runs_each_task_once(call % 50);
        parallel_for(8, [&](int64_t) { wrong += !runs_each_task_once(9); });
      });
    }
    callers.clear();
    CHECK(wrong == 0);
  });
}

// GCC's sanitizers cannot start threads in such a child. ThreadSanitizer takes them for the
// parent's, and AddressSanitizer may wait for a lock of its allocator that one of those held.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
TEST(a_child_forked_during_a_call_has_its_own_workers) {
  in_child("3", [] {
    meet(3);
    const std::jthread caller([](const std::stop_token& stop) {
      while (!stop.stop_requested()) parallel_for(6, [](int64_t) { usleep(200); });
    });
    for (int round = 0; round < 10; ++round) in_child("4", [] { meet(4); });
  });
}
#endif

TEST(exceptions_reach_the_caller) {
  in_child("4", [] {
    for (int failing = 0; failing < 40; ++failing) {
      CHECK_THROWS(std::bad_alloc, "", parallel_for(40, [&](int64_t task) {
                     scratch(Scratch::task, task >= failing ? int64_t{1} << 58 : 1)[0] = 0;
                   }));
      CHECK(runs_each_task_once(40));
    }
  });
}

TEST(tasks_ignore_the_callers_rounding_mode) {
  in_child("4", [] {
    const volatile float tiny = 1e-20f;
    std::atomic<int> rounded_up = 0;
    std::fesetround(FE_UPWARD);
    parallel_for(1000, [&](int64_t) { rounded_up += 1 + tiny > 1; });
    CHECK(rounded_up == 0 && 1 + tiny > 1);
  });
}
