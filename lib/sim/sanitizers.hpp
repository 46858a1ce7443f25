// What AddressSanitizer and ThreadSanitizer must be told about fibres. Without them it is nothing.
#pragma once

#include <cstddef>

#ifdef __has_feature
#define CKT_HAS_FEATURE(feature) __has_feature(feature)
#else
#define CKT_HAS_FEATURE(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || CKT_HAS_FEATURE(address_sanitizer)
#define CKT_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif
#if defined(__SANITIZE_THREAD__) || CKT_HAS_FEATURE(thread_sanitizer)
#define CKT_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace ckt::sim {

// Where AddressSanitizer takes a context's stack to be. It needs that when an exception is thrown.
class SanitizedStack {
 public:
#ifdef CKT_ADDRESS_SANITIZER
  // Frames that were dropped have left their red zones behind.
  void reset(const void* bottom, size_t bytes) {
    __asan_unpoison_memory_region(bottom_ = bottom, bytes_ = bytes);
  }

  // Just before the switch. All contexts would share a fake stack, so that must be turned off.
  void leave_for(const SanitizedStack& next) {
    void* fake_stack = nullptr;
    __sanitizer_start_switch_fiber(&fake_stack, next.bottom_, next.bytes_);
    __sanitizer_finish_switch_fiber(fake_stack, &bottom_, &bytes_);
  }

 private:
  const void* bottom_ = nullptr;
  size_t bytes_ = 0;
#else
  void reset(const void*, size_t) {}
  void leave_for(const SanitizedStack&) {}
#endif
};

// ThreadSanitizer's record of the calls in progress would overflow with the frames of lanes, which
// never return. Within this scope they go to a record that is then dropped.
class DroppedFrames {
 public:
#ifdef CKT_THREAD_SANITIZER
  [[gnu::always_inline]] DroppedFrames() { __tsan_switch_to_fiber(own_, 0); }
  [[gnu::always_inline]] ~DroppedFrames() {
    __tsan_switch_to_fiber(outer_, 0);
    __tsan_destroy_fiber(own_);
  }

 private:
  void* outer_ = __tsan_get_current_fiber();
  void* own_ = __tsan_create_fiber(0);
#endif
};

}  // namespace ckt::sim
