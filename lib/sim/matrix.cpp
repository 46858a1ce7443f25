#include "matrix.hpp"

#include <cstring>

#include "ckt/host/errors.hpp"

namespace ckt::sim {
namespace {

// In every layout, lane l holds row l % kSize of A and column l % kSize of B and of the sums.
// `group` is l / kSize, and decides which depths and which rows of the sums those are.

template <int S, int K>
struct MfmaLayout {
  static constexpr int kSize = S, kDepth = K, kGroups = 64 / S, kOperands = K / kGroups;
  static int depth(int group, int element) { return group * kOperands + element; }
  static int sum_row(int group, int element) {
    return 4 * kGroups * (element / 4) + 4 * group + element % 4;
  }
};

struct Rdna3Layout {
  static constexpr int kSize = 16, kDepth = 16, kGroups = 2, kOperands = 16;
  static int depth(int /*group*/, int element) { return element; }
  static int sum_row(int group, int element) { return 2 * element + group; }
};

struct Rdna4Layout {
  static constexpr int kSize = 16, kDepth = 16, kGroups = 2, kOperands = 8;
  static int depth(int group, int element) { return 8 * (element / 4) + 4 * group + element % 4; }
  static int sum_row(int group, int element) { return 8 * group + element; }
};

template <class T>
void widen_all(const T* from, float* to, int count, bool flushes_subnormals) {
  if constexpr (kSameType<T, float>) {
    std::memcpy(to, from, count * sizeof(float));
  } else {
    constexpr uint16_t kSign = 0x8000, kExponent = kSameType<T, Half> ? 0x7c00 : 0x7f80;
    const uint16_t kept_if_subnormal = flushes_subnormals ? kSign : 0xffff;
    for (int index = 0; index < count; ++index) {
      const uint16_t bits = from[index].bits;
      to[index] =
          widen(T{static_cast<uint16_t>(bits & kExponent ? bits : bits & kept_if_subnormal)});
    }
  }
}

template <class Layout>
using Operand = float[Layout::kDepth][Layout::kSize];

template <class Layout, class T>
void gather(WaveRequests requests, const void* Request::* source, bool flushes_subnormals,
            Operand<Layout>& operand) {
  T packed[Layout::kDepth * Layout::kSize];
  for (int group = 0; group < Layout::kGroups; ++group) {
    for (int line = 0; line < Layout::kSize; ++line) {
      T held[Layout::kOperands];
      std::memcpy(held, requests[group * Layout::kSize + line].*source, sizeof(held));
      for (int element = 0; element < Layout::kOperands; ++element) {
        packed[Layout::depth(group, element) * Layout::kSize + line] = held[element];
      }
    }
  }
  widen_all(packed, &operand[0][0], Layout::kDepth * Layout::kSize, flushes_subnormals);
}

template <class Layout, class T>
void multiply_as(Family family, WaveRequests requests) {
  constexpr int kSize = Layout::kSize;
  Operand<Layout> a, b;
  gather<Layout, T>(requests, &Request::a, family == Family::cdna2, a);
  gather<Layout, T>(requests, &Request::b, family == Family::cdna2, b);
  for (int column = 0; column < kSize; ++column) {
    float products[kSize];
    for (int row = 0; row < kSize; ++row) products[row] = a[0][row] * b[0][column];
    for (int k = 1; k < Layout::kDepth; ++k) {
      for (int row = 0; row < kSize; ++row) products[row] += a[k][row] * b[k][column];
    }
    for (int group = 0; group < Layout::kGroups; ++group) {
      float* sums = static_cast<float*>(requests[group * kSize + column].value);
      for (int element = 0; element < kSize / Layout::kGroups; ++element) {
        sums[element] += products[Layout::sum_row(group, element)];
      }
    }
  }
}

void check_half_waves_agree(WaveRequests requests) {
  constexpr size_t kBytes = Rdna3Layout::kOperands * sizeof(Half);
  for (int lane = 16; lane < 32; ++lane) {
    for (const auto operand : {&Request::a, &Request::b}) {
      if (std::memcmp(requests[lane].*operand, requests[lane - 16].*operand, kBytes) == 0) continue;
      throw Fault{lane, join("half-waves disagree: operand ", operand == &Request::a ? 'A' : 'B',
                             " of an RDNA3 WMMA differs from that of lane ", lane - 16)};
    }
  }
}

// Runs the requested instruction if it is this one.
template <class Layout, class... Types>
bool try_multiply(Family family, WaveRequests requests) {
  return ((requests[0].variant == matrix_opcode(kDTypeOf<Types>, Layout::kSize, Layout::kDepth) &&
           (multiply_as<Layout, Types>(family, requests), true)) ||
          ...);
}

bool try_any(Family family, WaveRequests requests) {
  switch (family) {
    case Family::rdna3:
      check_half_waves_agree(requests);
      return try_multiply<Rdna3Layout, Half, BFloat16>(family, requests);
    case Family::rdna4:
      return try_multiply<Rdna4Layout, Half, BFloat16>(family, requests);
    default:
      return try_multiply<MfmaLayout<16, 4>, float>(family, requests) ||
             try_multiply<MfmaLayout<32, 2>, float>(family, requests) ||
             try_multiply<MfmaLayout<16, 16>, Half, BFloat16>(family, requests) ||
             try_multiply<MfmaLayout<32, 8>, Half, BFloat16>(family, requests) ||
             try_multiply<MfmaLayout<16, 32>, Half, BFloat16>(family, requests) ||
             try_multiply<MfmaLayout<32, 16>, Half, BFloat16>(family, requests);
  }
}

}  // namespace

void multiply(Family family, WaveRequests requests) {
  if (!try_any(family, requests)) {
    throw Fault{0, join("unknown matrix instruction 0x", std::hex, requests[0].variant)};
  }
}

}  // namespace ckt::sim
