// A mutex that `fork` waits for, so that a child never inherits it locked by a thread that it
// lacks.
#pragma once

#include <mutex>

namespace ckt {

// Its holder must not fork, or wait for a thread that may: so it runs neither Python nor a driver.
class Mutex : public std::mutex {
 public:
  Mutex();
  ~Mutex();

 private:
  friend class AllMutexes;

  Mutex* previous_ = nullptr;
  Mutex* next_ = nullptr;
};

}  // namespace ckt
