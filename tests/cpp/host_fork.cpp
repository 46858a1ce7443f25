// `fork` while other threads hold the runtime's locks.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "check.hpp"
#include "ckt/host/lazy_map.hpp"

TEST(a_child_can_use_maps_that_another_thread_was_filling) {
  ckt::LazyMap<int, int> outer;
  std::atomic<bool> is_inside = false;
  std::thread filler([&] {
    outer.get(1, [&] {
      is_inside = true;
      usleep(100'000);
      // A second lock, made and taken while `fork` waits for the first.
      return int{ckt::LazyMap<int, int>().get(1, [] { return 7; })};
    });
  });
  while (!is_inside) std::this_thread::yield();
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(outer.get(1, [] { return 0; }));
  }
  filler.join();
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child);
  CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 7);
  CHECK(outer.get(2, [] { return 9; }) == 9);
}
