// What every operation does round its kernels: the rules on devices, streams, `out` and `kernel`.
#pragma once

#include <span>

#include "array.hpp"
#include "ckt/host/staging.hpp"
#include "gil.hpp"

namespace ckt::python {

class Call {
 public:
  // Reads the first input into `first`. It decides the device and the kind of result. Host arrays
  // run on `preferred`, or else on the CPU, unless `device` names one.
  Call(Array& first, const char* argument, nb::handle object, nb::handle device, nb::handle stream,
       Device* preferred = nullptr);

  Device& device() const { return *device_; }
  Stream stream() const { return stream_; }
  bool has_host_arrays() const { return first_.memory == Backend::cpu; }

  // Reads a further array, which must live where the first does.
  void read(Array& array, const char* argument, nb::handle object);

  // The two halves of that, for an array that may also be on the host.
  void read_anywhere(Array& array, const char* argument, nb::handle object);
  void require_same_place(const Array& array) const;

  // Checks `out`, or allocates the result if it is None. Of `inputs`, `in_place` alone may be the
  // very same view as `out`. A result that has no name yet is called "out".
  void prepare_result(Array& result, nb::handle out, std::span<const int64_t> shape, DType dtype,
                      std::span<Array* const> inputs, const Array* in_place = nullptr);

  // A new result, whose dimensions lie in memory as those of `order` do, or else row-major.
  void allocate(Array& result, std::span<const int64_t> shape, DType dtype,
                const StridedArray* order = nullptr) const;

  // Host arrays that go to a GPU are repointed at copies there. Other arrays stay as they are.
  // `result` may be null.
  void place(std::span<Array* const> inputs, Array* result);
  // The same, for an array that is both read and written.
  void place_updated(Array& array);

  // The kernel that `kernel=` names, or null for None. `dtype_b` is empty if it is `dtype`.
  const Kernel* kernel(nb::handle choice, const char* op, DType dtype,
                       const std::string& layout = "", const char* dtype_b = "",
                       bool block_scales = false) const;
  // The same by a family's own function of _lookup.py, which takes `traits` after the type.
  const Kernel* kernel_by(const char* function, nb::handle choice, const char* op, DType dtype,
                          const nb::tuple& traits) const;

  // Runs `operation` without the GIL.
  template <class Operation>
  void run(Operation operation) {
    {
      const WithoutGil unlocked;
      if (staging_) {
        staging_->run(operation);
      } else {
        operation();
      }
    }
    if (!lent_.empty()) hold_loans();
  }

  // A result that has been computed, as the caller knows it.
  nb::object deliver(const Array& result) const;

 private:
  // Null unless host arrays go to a GPU.
  Staging* staging();
  void note_lender(const Array& array);
  void hold_loans() const;

  const Array& first_;
  Device* device_ = nullptr;
  Stream stream_ = nullptr;
  bool stream_is_current_ = true;
  // The GPU arrays, with their capsules, of libraries other than PyTorch.
  std::vector<nb::object> lent_;
  std::optional<Staging> staging_;
};

// Throws unless each element of a caller's array can be written, and notes that it will be.
void claim_for_writing(Array& array);
void refuse_overlap(const Array& result, const Array& other);

}  // namespace ckt::python
