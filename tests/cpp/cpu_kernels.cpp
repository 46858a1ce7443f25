// Every instruction set that this machine has, against double precision, between guard pages.
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "check.hpp"
#include "ckt/arch/host.hpp"
#include "ckt/core/elementwise_params.hpp"
#include "ckt/cpu/gemm_cost.hpp"
#include "ckt/cpu/support.hpp"

using namespace ckt;

#if defined(__x86_64__)
#define EACH_ISA(X) X(avx512) X(avx2) X(portable)
#else
#define EACH_ISA(X) X(portable)
#endif

using Entry = void(const void*);
#define DECLARE(isa) \
  extern "C" Entry ckt_cpu_gemm_##isa##_packed, ckt_cpu_gemm_##isa##_direct, ckt_cpu_add_##isa;
EACH_ISA(DECLARE)
extern "C" Entry ckt_cpu_gemm_amx_bf16_packed, ckt_cpu_gemm_avx512_bf16_packed,
    ckt_cpu_gemm_avx512_bf16_direct;

namespace {

struct Kernel {
  std::string isa;
  const char* path;
  Entry* entry;
};

std::vector<Kernel> runnable(std::vector<Kernel> kernels, DType dtype) {
  std::erase_if(kernels, [&](const Kernel& kernel) {
    return !cpu::supports(kernel.isa) || (kernel.isa.ends_with("bf16") && dtype != DType::bf16);
  });
  return kernels;
}

std::vector<Kernel> gemm_kernels(DType dtype) {
#define GEMM(isa, path) {#isa, #path, ckt_cpu_gemm_##isa##_##path},
#define BOTH_PATHS(isa) GEMM(isa, packed) GEMM(isa, direct)
  return runnable(
      {
#if defined(__x86_64__)
          GEMM(amx_bf16, packed) BOTH_PATHS(avx512_bf16)
#endif
              EACH_ISA(BOTH_PATHS)},
      dtype);
}

std::vector<Kernel> add_kernels(DType dtype) {
#define ADD(isa) {#isa, "add", ckt_cpu_add_##isa},
  return runnable({EACH_ISA(ADD)}, dtype);
}

constexpr DType kDTypes[] = {DType::fp32, DType::fp16, DType::bf16};
std::minstd_rand generator;
int pick(int count) { return generator() % count; }

enum Layout { kRowMajor, kColumnMajor, kPadded, kReversed, kSpread, kOneRow, kOneColumn, kLayouts };
constexpr int kWritableLayouts = kOneRow;

// Random values, with NaN in the gaps, and a guard page against its first or its last element.
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns, DType dtype, int layout) {
    const int64_t strides[kLayouts][2] = {{columns, 1},   {1, rows},         {columns + 3, 1},
                                          {-columns, -1}, {2, 2 * rows + 1}, {0, 1},
                                          {1, 0}};
    const auto [row_stride, column_stride] = strides[layout];
    const int64_t last =
        rows * columns == 0 ? 0 : (rows - 1) * row_stride + (columns - 1) * column_stride;
    const int64_t page = sysconf(_SC_PAGESIZE);
    bytes_ = rows * columns == 0 ? 0 : (std::abs(last) + 1) * size_of(dtype);
    mapped_ = round_up(bytes_, page) + 2 * page;
    mapping_ = static_cast<char*>(mmap(nullptr, mapped_, 0, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    CHECK(bytes_ == 0 ||
          mprotect(mapping_ + page, mapped_ - 2 * page, PROT_READ | PROT_WRITE) == 0);
    start_ = pick(2) ? mapping_ + page : mapping_ + mapped_ - page - bytes_;
    std::memset(start_, 0xff, bytes_);
    ref = {start_ - std::min<int64_t>(last, 0) * size_of(dtype), row_stride, column_stride, dtype};
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) set(i, j, pick(20001) / 10000.0f - 1);
    }
  }
  Matrix(const Matrix&) = delete;
  ~Matrix() { munmap(mapping_, mapped_); }

  float operator()(int64_t i, int64_t j) const {
    if (ref.dtype == DType::fp32) return at<float>(i, j);
    return ref.dtype == DType::fp16 ? widen(at<Half>(i, j)) : widen(at<BFloat16>(i, j));
  }
  void set(int64_t i, int64_t j, float value) {
    if (ref.dtype == DType::fp32) at<float>(i, j) = value;
    if (ref.dtype == DType::fp16) at<Half>(i, j) = round_to_half(value);
    if (ref.dtype == DType::bf16) at<BFloat16>(i, j) = round_to_bfloat16(value);
  }
  std::string bytes() const { return {start_, start_ + bytes_}; }
  void restore(const std::string& bytes) { bytes.copy(start_, bytes_); }

  MatrixRef ref;

 private:
  template <class T>
  T& at(int64_t i, int64_t j) const {
    return static_cast<T*>(ref.data)[i * ref.row_stride + j * ref.column_stride];
  }
  char *mapping_, *start_;
  int64_t mapped_, bytes_;
};

void check_gemm(int64_t m, int64_t n, int64_t k, DType dtype, int a_layout, int b_layout) {
  const Matrix a(m, k, dtype, a_layout), b(k, n, dtype, b_layout);
  const Matrix bias(m, n, kDTypes[pick(3)], pick(2) ? kOneRow : pick(kLayouts));
  const Matrix other(m, n, kDTypes[pick(3)], pick(kLayouts));
  Matrix out(m, n, kDTypes[pick(3)], pick(2) ? kRowMajor : pick(kWritableLayouts));
  const Matrix& c = pick(2) ? out : other;
  GemmParams problem = {m, n, k, a.ref, b.ref, {}};
  Epilogue& epilogue = problem.epilogue;
  epilogue.out = out.ref;
  if (pick(2)) epilogue.alpha = -0.75f;
  if (pick(2)) epilogue.bias = bias.ref;
  if (pick(2)) epilogue.c = c.ref, epilogue.beta = 1.5f;
  if (pick(3) == 0) epilogue.activation = Activation::tanh;

  std::vector<double> expected(m * n), b_values(k * n);
  for (int64_t i = 0; i < k * n; ++i) b_values[i] = b(i / n, i % n);
  for (int64_t i = 0; i < m; ++i) {
    double* const row = &expected[i * n];
    for (int64_t step = 0; step < k; ++step) {
      const double scale = epilogue.alpha * double{a(i, step)};
      for (int64_t j = 0; j < n; ++j) row[j] += scale * b_values[step * n + j];
    }
    for (int64_t j = 0; j < n; ++j) {
      row[j] += (epilogue.bias.data ? bias(i, j) : 0.0) + double{epilogue.beta} * c(i, j);
      if (epilogue.activation == Activation::tanh) row[j] = std::tanh(row[j]);
    }
  }

  const double rounding = std::array{0x1p-20, 0x1p-11, 0x1p-8}[static_cast<int>(out.ref.dtype)];
  const std::string before = out.bytes();
  for (const auto& [isa, path, entry] : gemm_kernels(problem.a.dtype)) {
    entry(&problem);
    for (int64_t i = 0; i < m * n; ++i) {
      const double error = std::abs(out(i / n, i % n) - expected[i]);
      if (error <= rounding * std::abs(expected[i]) + 2e-7 * (k + 10)) continue;
      std::printf("%s %s, %ldx%ldx%ld, type %d, layouts %d and %d: element %ld is off by %g\n",
                  isa.c_str(), path, m, n, k, static_cast<int>(dtype), a_layout, b_layout, i,
                  error);
      CHECK(false);
    }
    out.restore(before);
  }
}

GemmParams dense_problem(int64_t m, int64_t n, int64_t k, DType dtype) {
  GemmParams problem = {m, n, k, {nullptr, k, 1, dtype}, {nullptr, 1, k, dtype}, {}};
  problem.epilogue.out = {nullptr, n, 1, dtype};
  return problem;
}

}  // namespace

#if defined(__x86_64__)
// Comes first, as a process asks for the tiles only once.
TEST(a_refusal_of_the_tiles_means_no_amx) {
  if (fork() == 0) {
    static char too_small_for_tiles[8192];
    const stack_t stack = {too_small_for_tiles, 0, sizeof(too_small_for_tiles)};
    sigaltstack(&stack, nullptr);
    constexpr long kRequestPermission = 0x1023, kTileData = 18;
    const bool is_refused = syscall(SYS_arch_prctl, kRequestPermission, kTileData) != 0;
    if (!is_refused) std::puts("skipped: this system grants the tiles regardless");
    std::fflush(stdout);
    _exit(is_refused && cpu::supports("amx_bf16"));
  }
  int status = -1;
  CHECK(wait(&status) > 0 && status == 0);
}

TEST(amx_releases_its_tiles) {
  if (!cpu::supports("amx_bf16")) return void(std::puts("skipped: no AMX"));
  const Matrix a(8, 8, DType::bf16, kRowMajor), out(8, 8, DType::bf16, kRowMajor);
  GemmParams problem = {8, 8, 8, a.ref, a.ref, {}};
  problem.epilogue.out = out.ref;
  ckt_cpu_gemm_amx_bf16_packed(&problem);
  constexpr unsigned kTileState = 0x60000;
  unsigned state_in_use = 0;
  asm volatile("xgetbv" : "=a"(state_in_use) : "c"(1) : "edx");
  CHECK((state_in_use & kTileState) == 0);
}
#endif

TEST(list_the_kernels_under_test) {
  for (const Kernel& kernel : gemm_kernels(DType::bf16)) {
    std::printf("testing %s %s\n", kernel.isa.c_str(), kernel.path);
  }
}

TEST(gemm_of_small_shapes_in_every_layout) {
  for (int round = 0; round < 1500; ++round) {
    const auto size = [] { return 1 + pick(pick(2) ? 14 : 80); };
    check_gemm(size(), size(), size() - 1, kDTypes[round % 3], round / 3 % kLayouts,
               round / 3 / kLayouts % kLayouts);
  }
}

TEST(gemm_across_blocks_steps_and_slices) {
  const int64_t shapes[][3] = {{1601, 35, 1100}, {70, 1100, 531}, {1, 17000, 19}, {3, 130, 8301},
                               {131, 2, 4100},   {2, 3, 70001},   {29, 150, 1027}};
  for (const auto& [m, n, k] : shapes) {
    for (const DType dtype : kDTypes) {
      for (const int layout : {kRowMajor, kColumnMajor})
        check_gemm(m, n, k, dtype, pick(2), layout);
    }
  }
}

// Rows of whole cache lines, which the matrix unit reads in place.
TEST(gemm_of_aligned_operands) {
  const int64_t shapes[][3] = {{16, 16, 32}, {48, 40, 96}, {75, 64, 2112}, {20, 176, 4160}};
  for (const auto& [m, n, k] : shapes) {
    for (const int a_layout : {kRowMajor, kOneRow}) {
      for (const int b_layout : {kRowMajor, kColumnMajor}) {
        check_gemm(m, n, k, DType::bf16, a_layout, b_layout);
      }
    }
  }
}

TEST(gemm_rounds_every_bit_pattern_of_c_once) {
  constexpr int64_t kRows = 100, kColumns = 203;
  for (const int layout : {kRowMajor, kColumnMajor}) {
    Matrix c(kRows, kColumns, DType::fp32, kRowMajor), out(kRows, kColumns, DType::bf16, layout);
    std::string noise = c.bytes();
    for (char& byte : noise) byte = static_cast<char>(pick(8) ? pick(256) : 0);
    c.restore(noise);
    GemmParams problem = dense_problem(kRows, kColumns, 0, DType::bf16);
    problem.epilogue = {.out = out.ref, .bias = {}, .c = c.ref, .beta = 1};
    for (const Kernel& kernel : gemm_kernels(DType::bf16)) {
      out.restore(std::string(out.bytes().size(), 1));
      kernel.entry(&problem);
      for (int64_t i = 0; i < kRows; ++i) {
        for (int64_t j = 0; j < kColumns; ++j) {
          CHECK(std::isnan(c(i, j)) ? std::isnan(out(i, j))
                                    : out(i, j) == widen(round_to_bfloat16(c(i, j))));
        }
      }
    }
  }
}

TEST(gemm_indexes_beyond_32_bits) {
  constexpr int64_t kStride = (int64_t{1} << 32) + 5, kBytes = (kStride + 64) * sizeof(float);
  void* const sparse = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (sparse == MAP_FAILED) return void(std::puts("skipped: no 16 GiB of address space"));
  float* const data = static_cast<float*>(sparse);
  for (int i = 0; i < 20; ++i) data[i] = 1, data[kStride + i] = 2;
  GemmParams problem = {2, 2, 20, {data, kStride, 1}, {data, 1, kStride}, {}};
  problem.epilogue.out = {data + 32, kStride, 1};
  for (const auto& [isa, path, entry] : gemm_kernels(problem.a.dtype)) {
    data[33] = data[kStride + 33] = 0;
    entry(&problem);
    CHECK(data[33] == 40 && data[kStride + 33] == 80);
  }
  munmap(sparse, kBytes);
}

TEST(gemm_gives_the_same_bits_on_any_thread_count) {
  const int64_t shapes[][3] = {{203, 301, 600}, {3, 1501, 1200}, {20, 21, 40000}, {208, 160, 2304}};
  for (const auto& [m, n, k] : shapes) {
    for (const int layout : {kRowMajor, kColumnMajor}) {
      const DType dtype = layout == kColumnMajor ? DType::bf16 : kDTypes[pick(3)];
      Matrix a(m, k, dtype, kRowMajor), b(k, n, dtype, layout), out(m, n, DType::fp32, kRowMajor);
      GemmParams problem = {m, n, k, a.ref, b.ref, {}};
      problem.epilogue.out = out.ref;
      problem.epilogue.activation = Activation::gelu;
      for (const auto& [isa, path, entry] : gemm_kernels(problem.a.dtype)) {
        entry(&problem);
        const std::string expected = out.bytes();
        for (const char* threads : {"1", "3", "32"}) {
          out.restore(std::string(expected.size(), 0));
          // A child reads the thread count afresh, and shares the matrices.
          if (fork() == 0) setenv("CK_TILE_NUM_THREADS", threads, 1), entry(&problem), _exit(0);
          CHECK(wait(nullptr) > 0 && out.bytes() == expected);
        }
      }
    }
  }
}

TEST(add_rounds_every_bit_pattern_once) {
  constexpr int64_t kRows = 301, kColumns = 251;
  for (int round = 0; round < 3 * kLayouts; ++round) {
    const DType dtype = kDTypes[round % 3];
    const int layout = round < 9 ? kRowMajor : pick(kWritableLayouts);
    Matrix x(kRows, kColumns, dtype, layout), y(kRows, kColumns, dtype, round / 3);
    Matrix out(kRows, kColumns, dtype, layout), expected(kRows, kColumns, dtype, kRowMajor);
    for (Matrix* input : {&x, &y}) {
      std::string noise = input->bytes();
      for (char& byte : noise) byte = static_cast<char>(pick(4) ? pick(256) : 0);
      input->restore(noise);
    }
    const auto strided = [](const MatrixRef& matrix) {
      return StridedRef{matrix.data,
                        {matrix.column_stride, matrix.row_stride, 0, 7 * matrix.row_stride}};
    };
    const AddParams params = {
        {kColumns, 7, 1, kRows / 7, 1}, 4, dtype, strided(x.ref), strided(y.ref), strided(out.ref)};
    const std::string before = out.bytes();
    for (const Kernel& kernel : add_kernels(dtype)) {
      out.restore(before);
      kernel.entry(&params);
      for (int64_t i = 0; i < kRows; ++i) {
        for (int64_t j = 0; j < kColumns; ++j) {
          expected.set(i, j, x(i, j) + y(i, j));
          CHECK(std::isnan(expected(i, j))
                    ? std::isnan(out(i, j))
                    : bit_cast<uint32_t>(out(i, j)) == bit_cast<uint32_t>(expected(i, j)));
        }
      }
    }
  }
}

TEST(the_cost_model_prefers_wide_sets_and_ignores_threads) {
  for (int round = 0; round < 20000; ++round) {
    const auto size = [] { return 1 + pick(1 << pick(14)); };
    GemmParams problem = dense_problem(size(), size(), size() - 1, kDTypes[round % 3]);
    if (pick(2)) problem.b = {nullptr, problem.n, 1, problem.b.dtype};
    double wider = 0;
    for (const std::string_view isa : {"avx512_bf16", "avx512", "avx2", "portable"}) {
      if (isa == "avx512_bf16" && cpu::has_slow_bf16_pairs()) continue;
      const auto seconds = [&](bool packed, int threads) {
        return cpu::gemm_seconds(isa, packed, problem, threads);
      };
      CHECK((seconds(true, 1) < seconds(false, 1)) == (seconds(true, 48) < seconds(false, 48)));
      CHECK(wider < std::min(seconds(true, 1), seconds(false, 1)));
      wider = std::min(seconds(true, 1), seconds(false, 1));
    }
  }
  for (const char* isa : {"avx512_bf16", "avx2", "portable"}) {
    const auto packs = [&](const GemmParams& problem) {
      return cpu::gemm_seconds(isa, true, problem, 2) < cpu::gemm_seconds(isa, false, problem, 2);
    };
    CHECK(packs(dense_problem(500, 600, 7000, DType::bf16)));
    CHECK(!packs(dense_problem(1, 3000, 3000, DType::fp32)));
    CHECK(!packs(dense_problem(3000, 2, 3000, DType::fp16)));
  }
}

TEST(the_cost_model_picks_the_fastest_bf16_products) {
  const auto seconds = [](const char* isa, bool packed, int64_t m) {
    return cpu::gemm_seconds(isa, packed, dense_problem(m, 3000, 3000, DType::bf16), 2);
  };
  CHECK(seconds("amx_bf16", true, 500) < seconds("avx512_bf16", true, 500));
  CHECK(seconds("amx_bf16", true, 12) < seconds("avx512", false, 12));
  CHECK(seconds("amx_bf16", true, 2) > seconds("avx512", false, 2));
  CHECK((seconds("avx512_bf16", true, 500) > seconds("avx512", true, 500)) ==
        cpu::has_slow_bf16_pairs());
}
