// Matrix instructions against plain loops, bank conflicts against known counts, and whole GEMMs.
#include <cmath>
#include <ctime>
#include <limits>

#include "check.hpp"
#include "ckt/arch/host.hpp"
#include "sim_kernels/harness.hpp"

namespace {

// Small integers, so that sums are exact in any order.
std::vector<float> random_integers(int count) {
  static uint32_t state = 1;
  std::vector<float> values(count);
  for (float& value : values)
    value = static_cast<int>((state = state * 1664525 + 1013904223) >> 28) - 8;
  return values;
}

template <class T>
std::vector<T> converted(const std::vector<float>& values) {
  std::vector<T> result;
  for (const float value : values) result.push_back(arch::from_float<T>(value));
  return result;
}

// Which register holds an entry: the inverse of the engine's tables, so that no slip is shared.
struct Layout {
  const Target& target;
  int size;
  int depth;
  bool of_bytes = false;

  bool is(const Target& other) const { return std::string_view(target.name) == other.name; }
  int operands() const { return is(gfx1100) ? 16 : size * depth / target.wave_size; }

  int operand_register(int line, int k) const {
    if (operands() == 32) {
      const int half = k / (depth / 2);
      return (line + k % (depth / 2) / 16 * size) * 32 + half * 16 + k % 16;
    }
    if (is(gfx1201) && !of_bytes) return (line + (k & 4 ? 16 : 0)) * 8 + k / 8 * 4 + k % 4;
    return (line + k / operands() * size) * operands() + k % operands();
  }

  int sum_register(int row, int column) const {
    if (is(gfx1100)) return (column + row % 2 * 16) * 8 + row / 2;
    if (is(gfx1201)) return (column + row / 8 * 16) * 8 + row % 8;
    if (size == 16) return (column + row / 4 * 16) * 4 + row % 4;
    return (column + (row & 4 ? 32 : 0)) * 16 + row / 8 * 4 + row % 4;
  }
};

template <class T, class Sum>
void multiply(const Layout& layout, const std::vector<T>& a, const std::vector<T>& b,
              std::vector<Sum>& sums,
              const std::string& dtype = kSameType<T, Half>       ? "fp16"
                                         : kSameType<T, BFloat16> ? "bf16"
                                         : kSameType<T, int8_t>   ? "int8"
                                                                  : "fp32") {
  const Target& target = layout.target;
  const auto name = join("multiply_", dtype, "_", layout.size, "x", layout.depth);
  const SimulatorCounts counts =
      target.run(target.kernel(name, target.wave_size, 0), {a.data(), b.data(), sums.data()},
                 {input(a), input(b, "b"), output(sums)});
  CHECK(counts.matrix_instructions == 1);
}

// `run(a, b, sums)` encodes the operands and runs the instruction.
template <class Sum, class Run>
void check_products(const Layout& layout, Run run) {
  const int size = layout.size, depth = layout.depth;
  std::vector<float> a = random_integers(size * depth), b = random_integers(size * depth);
  const std::vector<float> start = random_integers(size * size);
  std::vector<Sum> sums(start.begin(), start.end()), expected = sums;
  for (int row = 0; row < size; ++row) {
    for (int column = 0; column < size; ++column) {
      for (int k = 0; k < depth; ++k) {
        expected[layout.sum_register(row, column)] += static_cast<Sum>(
            a[layout.operand_register(row, k)] * b[layout.operand_register(column, k)]);
      }
    }
  }
  for (int index = 0; layout.is(gfx1100) && index < 256; ++index) {
    a.push_back(a[index]);
    b.push_back(b[index]);
  }
  run(a, b, sums);
  CHECK(sums == expected);
}

template <class T>
void check_instruction(const Layout& layout) {
  check_products<SumOf<T>>(layout, [&](const auto& a, const auto& b, auto& sums) {
    multiply(layout, converted<T>(a), converted<T>(b), sums);
  });
}

// From the formats' definitions, and not through the conversion that the engine uses.
float value_of(int byte, const std::string& kind, bool is_fnuz) {
  const int bits = kind == "fp8" ? 3 : 2, bias = (kind == "fp8" ? 7 : 15) + is_fnuz;
  const int exponent = byte % 128 >> bits, fraction = byte % (1 << bits);
  const float sign = byte < 128 ? 1 : -1;
  if (is_fnuz ? byte == 128 : kind == "fp8" && byte % 128 == 127) return NAN;
  if (!is_fnuz && exponent == 31) return fraction ? NAN : sign * INFINITY;
  const float significand = fraction + (exponent ? 1 << bits : 0);
  return sign * std::ldexp(significand, larger(exponent, 1) - bias - bits);
}

std::vector<uint8_t> encoded(const std::vector<float>& values, const std::string& kind,
                             bool is_fnuz) {
  std::map<float, uint8_t> bytes;
  for (int byte = 0; byte < 256; ++byte) {
    if (const float value = value_of(byte, kind, is_fnuz); value == value)
      bytes.emplace(value, byte);
  }
  std::vector<uint8_t> result;
  for (const float value : values) result.push_back(bytes.at(value));
  return result;
}

void check_byte_floats(const Layout& layout) {
  const bool is_fnuz = layout.is(gfx942);
  for (const std::string of_a : {"fp8", "bf8"}) {
    for (const std::string of_b : {"fp8", "bf8"}) {
      check_products<float>(layout, [&](const auto& a, const auto& b, auto& sums) {
        multiply(layout, encoded(a, of_a, is_fnuz), encoded(b, of_b, is_fnuz), sums,
                 join(of_a, "_", of_b));
      });
    }
  }
}

template <class T>
float sum_of_subnormals(const Target& target) {
  std::vector<float> sums(256);
  multiply<T>({target, 16, 16}, std::vector<T>(256, T{1}),
              std::vector<T>(256, arch::from_float<T>(1024)), sums);
  return sums[0];
}

uint64_t conflicts(const Target& target, const char* name, int (*offset_of)(int lane)) {
  std::vector<uint32_t> offsets;
  for (int lane = 0; lane < target.wave_size; ++lane) offsets.push_back(offset_of(lane));
  return target
      .run(target.kernel(name, target.wave_size, 32768), {.a = offsets.data()}, {input(offsets)})
      .bank_conflicts;
}

// Lanes 0 and kOther want different words of one bank, and all other lanes share another bank's.
template <int kOther>
int clash_with(int lane) {
  return lane == 0 ? 0 : lane == kOther ? 256 : 16;
}

template <class T>
SimulatorCounts check_gemm(const Target& target, const char* name, uint32_t size,
                           Plant plant = Plant::none) {
  const std::vector<float> a = random_integers(size * size), b = random_integers(size * size);
  const std::vector<T> typed_a = converted<T>(a), typed_b = converted<T>(b);
  std::vector<float> out(size * size);
  const std::clock_t start = std::clock();
  const SimulatorCounts counts =
      target.run(target.kernel(name, 256, 8192 * sizeof(T)),
                 {typed_a.data(), typed_b.data(), out.data(), plant, size},
                 {input(typed_a), input(typed_b, "b"), output(out)}, size * size / (128 * 128));
  std::printf("        %s on %s, %u^3: %.2f s\n", name, target.name, size,
              static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  for (uint32_t index = 0; index < out.size(); index += 61) {
    float sum = 0;
    for (uint32_t k = 0; k < size; ++k)
      sum += a[index / size * size + k] * b[index % size * size + k];
    CHECK(out[index] == sum);
  }
  return counts;
}

}  // namespace

TEST(matrix_instructions) {
  for (const Target& target : kTargets) {
    check_instruction<Half>({target, 16, 16});
    check_instruction<BFloat16>({target, 16, 16});
  }
  for (const Target& target : {gfx90a, gfx942, gfx950}) {
    check_instruction<float>({target, 16, 4});
    check_instruction<float>({target, 32, 2});
    check_instruction<Half>({target, 32, 8});
    check_instruction<BFloat16>({target, 32, 8});
  }
  for (const int size : {16, 32}) {
    check_instruction<Half>({gfx950, size, 512 / size});
    check_instruction<BFloat16>({gfx950, size, 512 / size});
  }
}

TEST(eight_bit_instructions) {
  for (const Target& target : {gfx90a, gfx1100, gfx1201}) {
    check_instruction<int8_t>({target, 16, 16, true});
  }
  check_instruction<int8_t>({gfx90a, 32, 8, true});
  check_byte_floats({gfx1201, 16, 16, true});
  for (const int size : {16, 32}) {
    for (const Target& target : {gfx942, gfx950}) {
      check_instruction<int8_t>({target, size, 512 / size, true});
      check_byte_floats({target, size, 512 / size, true});
    }
    check_instruction<int8_t>({gfx950, size, 1024 / size, true});
    check_byte_floats({gfx950, size, 2048 / size, true});
  }
}

TEST(every_byte_is_read_in_the_familys_encoding) {
  for (const Layout& layout : {Layout{gfx942, 16, 32, true}, Layout{gfx950, 16, 128, true},
                               Layout{gfx1201, 16, 16, true}}) {
    const bool is_fnuz = layout.is(gfx942);
    for (const std::string kind : {"fp8", "bf8"}) {
      const auto ones = encoded(std::vector<float>(16 * layout.depth, 1), "fp8", is_fnuz);
      for (int first = 0; first < 256; first += 16) {
        std::vector<uint8_t> a(ones.size());
        for (int row = 0; row < 16; ++row) a[layout.operand_register(row, row)] = first + row;
        std::vector<float> sums(256);
        multiply(layout, a, ones, sums, kind + "_fp8");
        for (int row = 0; row < 16; ++row) {
          const float sum = sums[layout.sum_register(row, 0)];
          const float expected = value_of(first + row, kind, is_fnuz);
          CHECK(std::isnan(expected) ? std::isnan(sum) : sum == expected);
        }
      }
    }
  }
}

TEST(integer_sums_are_exact_and_wrap_round) {
  const std::vector<int8_t> a(1024, -128), b(1024, -127);
  std::vector<int32_t> sums(256, std::numeric_limits<int32_t>::max());
  multiply({gfx950, 16, 64, true}, a, b, sums);
  CHECK(sums[0] == std::numeric_limits<int32_t>::min() + 64 * 128 * 127 - 1);
}

TEST(gfx90a_flushes_subnormal_inputs) {
  CHECK(sum_of_subnormals<Half>(gfx90a) == 0);
  CHECK(sum_of_subnormals<BFloat16>(gfx90a) == 0);
  CHECK(sum_of_subnormals<Half>(gfx942) == 0x1p-10f);
  CHECK(sum_of_subnormals<BFloat16>(gfx942) == 0x1p-119f);
}

TEST(rdna3_half_waves_must_agree) {
  std::vector<Half> same(512), differing(512);
  std::vector<float> sums(256);
  differing[20 * 16 + 15].bits = 1;
  CHECK_THROWS(SimulationError, "half-waves disagree: operand A",
               multiply({gfx1100, 16, 16}, differing, same, sums));
  CHECK_THROWS(SimulationError, "lane 20", multiply({gfx1100, 16, 16}, same, differing, sums));
}

TEST(consecutive_and_shared_addresses_do_not_conflict) {
  for (const Target& target : kTargets) {
    for (const std::string kind : {"lds_load_", "lds_store_"}) {
      CHECK(conflicts(target, (kind + "4").c_str(), [](int lane) { return 4 * lane; }) == 0);
      CHECK(conflicts(target, (kind + "8").c_str(), [](int lane) { return 8 * lane; }) == 0);
      CHECK(conflicts(target, (kind + "16").c_str(), [](int lane) { return 16 * lane; }) == 0);
    }
    CHECK(conflicts(target, "lds_load_16", [](int) { return 48; }) == 0);
  }
}

TEST(one_bank_serves_a_lane_a_cycle) {
  const auto one_bank = [](int lane) { return 256 * lane; };
  CHECK(conflicts(gfx942, "lds_load_4", one_bank) == 64 - 2);
  CHECK(conflicts(gfx942, "lds_load_16", one_bank) == 64 - 8);
  CHECK(conflicts(gfx942, "lds_store_16", one_bank) == 64 - 8);
  CHECK(conflicts(gfx950, "lds_load_16", one_bank) == 64 - 4);
  CHECK(conflicts(gfx950, "lds_load_8", one_bank) == 64 - 2);
  CHECK(conflicts(gfx950, "lds_store_8", one_bank) == 64 - 4);
  CHECK(conflicts(gfx1100, "lds_load_16", one_bank) == 32 - 4);
}

TEST(lanes_conflict_only_within_a_phase) {
  CHECK(conflicts(gfx942, "lds_load_16", clash_with<4>) == 0);
  CHECK(conflicts(gfx942, "lds_load_16", clash_with<20>) == 1);
  CHECK(conflicts(gfx942, "lds_load_16", clash_with<32>) == 0);
  CHECK(conflicts(gfx942, "lds_store_16", clash_with<4>) == 1);
  CHECK(conflicts(gfx942, "lds_store_16", clash_with<20>) == 0);
  CHECK(conflicts(gfx950, "lds_load_16", clash_with<12>) == 1);
  CHECK(conflicts(gfx950, "lds_load_16", clash_with<16>) == 0);
  CHECK(conflicts(gfx950, "lds_load_16", clash_with<27>) == 1);
  CHECK(conflicts(gfx950, "lds_load_16", clash_with<28>) == 0);
}

TEST(conflicts_of_stores_are_also_counted_apart) {
  std::vector<uint32_t> offsets(64, 16);
  offsets[0] = 0, offsets[1] = 256;
  for (const std::string name : {"lds_load_4", "lds_store_4"}) {
    const SimulatorCounts counts =
        gfx942.run(gfx942.kernel(name.c_str(), 64, 32768), {.a = offsets.data()}, {input(offsets)});
    CHECK(counts.bank_conflicts == 1 && counts.store_bank_conflicts == (name == "lds_store_4"));
  }
}

TEST(a_lane_that_sits_a_store_out_is_neither_checked_nor_counted) {
  CHECK(conflicts(gfx942, "lds_store_even", clash_with<4>) == 1);
  CHECK(conflicts(gfx942, "lds_store_even", clash_with<5>) == 0);
  CHECK(conflicts(gfx942, "lds_store_even", [](int lane) { return lane % 2 ? -1 : 0; }) == 0);
}

TEST(a_swizzle_removes_the_conflicts_of_an_operand_load) {
  // 16 rows of 128 bytes, of which a lane reads vector lane / 16.
  CHECK(conflicts(gfx942, "lds_load_16",
                  [](int lane) { return lane % 16 * 128 + lane / 16 * 16; }) == 8 * 3);
  CHECK(conflicts(gfx942, "lds_load_16",
                  [](int lane) { return lane % 16 * 128 + ((lane / 16) ^ (lane % 8)) * 16; }) == 0);
}

TEST(gemms) {
  const SimulatorCounts counts = check_gemm<Half>(gfx942, "gemm_fp16", 512);
  constexpr uint64_t kStagedBytes = 16 * 2 * 128 * 512 * sizeof(Half);
  CHECK(counts.matrix_instructions == 32 * 32 * 32);
  CHECK(counts.global_bytes == kStagedBytes + 512 * 512 * sizeof(float));
  CHECK(counts.lds_bytes == 3 * kStagedBytes);  // Stored once, and loaded by two waves.
  check_gemm<float>(gfx942, "gemm_fp32", 512);
  check_gemm<float>(gfx1100, "gemm_fp32", 512);
  for (const Plant plant : {Plant::no_barrier_after_store, Plant::no_barrier_after_load}) {
    CHECK_THROWS(SimulationError, "LDS race", check_gemm<Half>(gfx942, "gemm_fp16", 128, plant));
  }
}
