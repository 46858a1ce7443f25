// Carries work items from the warp that finds them to all the others.
#pragma once

#include "ckt/hopper/stage_ring.hpp"

namespace ckt::hopper {

// One thread writes items. Every thread that reads one also frees it.
template <class Item>
class ItemRing {
  static constexpr int kSlots = 4;
  using Ring = StageRing<kSlots, 1>;

 public:
  static constexpr int kBytes = Ring::kBarrierBytes + kSlots * sizeof(Item);

  CKT_DEVICE ItemRing(arch::Lds lds, uint32_t offset)
      : ring_(arch::address_of(lds) + offset),
        items_(reinterpret_cast<Item*>(lds.base + offset + Ring::kBarrierBytes)) {}

  CKT_DEVICE void initialize(int readers) const { ring_.initialize(readers); }

  // The place for the next item, which `publish` then hands on.
  CKT_DEVICE Item& vacancy() const {
    ring_.wait_until_free();
    return items_[ring_.stage()];
  }

  CKT_DEVICE void publish() {
    ring_.fill();
    ring_.advance();
  }

  // Waits for the next item, which then is of age 0.
  CKT_DEVICE const Item& take() {
    ring_.wait_until_full();
    ring_.advance();
    return taken();
  }

  CKT_DEVICE const Item& taken(int age = 0) const { return items_[slot(age)]; }
  CKT_DEVICE void release(int age = 0) const { ring_.release(slot(age), 0); }

 private:
  CKT_DEVICE int slot(int age) const { return (ring_.stage() - 1 - age) & (kSlots - 1); }

  Ring ring_;
  Item* items_;
};

}  // namespace ckt::hopper
