// A GPU that runs nothing, and notes what it is asked to launch.
#pragma once

#include <utility>

#include "ckt/host/lazy_map.hpp"
#include "ckt/host/target.hpp"

namespace ckt::dispatcher::detail {

class Rehearsal final : public Gpu {
 public:
  using Gpu::Gpu;

  // Planners remember devices by their address, so these last.
  static Rehearsal& of(const Target& target, int compute_units) {
    static auto& all = *new LazyMap<std::pair<const Target*, int>, Rehearsal*>;
    return *all.get({&target, compute_units}, [&] {
      return new Rehearsal({target.backend, 0, target.name, target.name, compute_units});
    });
  }

  // This thread's launches since the last call.
  static std::vector<std::string> take_launches() { return std::exchange(launched_, {}); }

  void prepare(const ckt::Kernel&) override {}
  void launch(const ckt::Kernel& kernel, const Launch& launch) override {
    if (launch.blocks > 0) launched_.push_back(kernel.name);
  }
  void* allocate(size_t bytes, Stream) override { return allocate_unordered(bytes); }
  void release(void*, Stream) noexcept override {}
  void* allocate_unordered(size_t) override { return nowhere_; }
  void release_unordered(void*) noexcept override {}
  void copy_to_device(void*, const void*, size_t, Stream) override {}
  void copy_to_host(void*, const void*, size_t, Stream) override {}
  Stream create_stream() override { return nullptr; }
  void destroy_stream(Stream) noexcept override {}
  void synchronize(Stream) override {}
  Event create_event() override { return nullptr; }
  void destroy_event(Event) noexcept override {}
  void record(Event, Stream) override {}
  void wait(Stream, Event) override {}
  bool has_happened(Event) override { return true; }
  float elapsed_milliseconds(Event, Event) override { return 0; }
  void encode_box_map(void*, const BoxMapSpec&) override {}
  void encode_pixel_map(void*, const PixelMapSpec&) override {}

 private:
  static inline thread_local std::vector<std::string> launched_;
  alignas(256) static inline char nowhere_[1];
};

}  // namespace ckt::dispatcher::detail
