#include "ckt/host/mutex.hpp"

#include <pthread.h>
#include <sched.h>

namespace ckt {

class AllMutexes {
 public:
  static void add(Mutex& mutex) {
    const std::lock_guard lock(list_mutex_);
    mutex.next_ = first_;
    if (first_) first_->previous_ = &mutex;
    first_ = &mutex;
  }

  static void remove(Mutex& mutex) {
    const std::lock_guard lock(list_mutex_);
    (mutex.previous_ ? mutex.previous_->next_ : first_) = mutex.next_;
    if (mutex.next_) mutex.next_->previous_ = mutex.previous_;
  }

  // They nest in no fixed order, so it never waits for one while it holds another.
  static void lock() {
    for (;; sched_yield()) {
      list_mutex_.lock();
      Mutex* busy = first_;
      while (busy && busy->try_lock()) busy = busy->next_;
      if (!busy) return;
      unlock_before(busy);
    }
  }

  static void unlock() { unlock_before(nullptr); }

 private:
  static void unlock_before(const Mutex* end) {
    for (Mutex* held = first_; held != end; held = held->next_) held->unlock();
    list_mutex_.unlock();
  }

  static inline constinit std::mutex list_mutex_;
  static inline constinit Mutex* first_ = nullptr;
};

Mutex::Mutex() { AllMutexes::add(*this); }
Mutex::~Mutex() { AllMutexes::remove(*this); }

[[maybe_unused]] static const int kMutexForkHandlers =
    pthread_atfork(AllMutexes::lock, AllMutexes::unlock, AllMutexes::unlock);

}  // namespace ckt
