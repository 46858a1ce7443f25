// What the examples share: flags, a verdict, and a main() that reports errors.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "ckt/dispatcher.hpp"

using namespace ckt::dispatcher;

// `-m 512`, `-m=512` and `--m 512` are the same. A flag with no value is "true".
class Flags {
 public:
  struct Flag {
    std::string name, value, help;
  };

  Flags(char** arguments, std::vector<Flag> known) : all_(std::move(known)) {
    all_.push_back({"device", "", "cpu, gpu, gpu:1 or sim:gfx942"});
    while (*++arguments) {
      const std::string word = *arguments, flag = word.substr(0, word.find('='));
      if (flag == "-h" || flag == "--help") print_help();
      if (!flag.starts_with('-')) refuse("unknown flag " + flag);
      std::string& value = all_[position_of(flag)].value;
      const char* next = arguments[1];
      const bool has_next = next && (next[0] != '-' || (next[1] >= '0' && next[1] <= '9'));
      value = flag != word ? word.substr(flag.size() + 1) : has_next ? *++arguments : "true";
    }
  }

  const std::string& text(const std::string& name) const { return all_[position_of(name)].value; }

  int number(const std::string& name, int least = 0) const {
    char* end = nullptr;
    const long long value = std::strtoll(text(name).c_str(), &end, 10);
    if (!text(name).empty() && !*end && value >= least && value <= INT32_MAX) return value;
    refuse(name + " is '" + text(name) + "', but must be a number from " + std::to_string(least));
  }

  // The position of its value among these.
  int choice(const std::string& name, std::initializer_list<const char*> words) const {
    std::string known;
    for (const char* const& word : words) {
      const bool is_switched_on = text(name) == "true" && std::string(word) == "1";
      if (text(name) == word || is_switched_on) return &word - words.begin();
      known += (known.empty() ? "" : ", ") + std::string(word);
    }
    refuse(name + " is '" + text(name) + "', but must be one of " + known);
  }
  bool is_on(const std::string& name) const {
    return choice(name, {"0", "1", "false", "true"}) % 2;
  }

  // The one that was asked for, or else where these kernels run best.
  Device device(const Registry& registry) const {
    const Device chosen = text("device").empty() ? registry.best_device() : Device(text("device"));
    std::printf("Device: %s (%s)\n", chosen.name().c_str(), chosen.product().c_str());
    return chosen;
  }

  [[noreturn]] static void refuse(const std::string& why) { throw std::invalid_argument(why); }

 private:
  size_t position_of(const std::string& flag) const {
    std::string name = flag.substr(flag.starts_with("--") ? 2 : flag.starts_with('-'));
    for (char& letter : name) letter = letter == '-' ? '_' : letter;
    for (size_t i = 0; i < all_.size(); ++i) {
      if (all_[i].name == name) return i;
    }
    refuse("unknown flag " + flag + "; see --help");
  }

  [[noreturn]] void print_help() const {
    for (const auto& [name, value, help] : all_) {
      std::printf("  -%-20s %s%s\n", name.c_str(), help.c_str(),
                  value.empty() ? "" : (" (" + value + ")").c_str());
    }
    std::exit(0);
  }

  std::vector<Flag> all_;
};

inline int failures = 0;

inline void expect(bool holds, const std::string& what) {
  std::printf("%s: %s\n", holds ? "PASS" : "FAIL", what.c_str());
  failures += !holds;
}

// Runs the operation, and compares its results with float64's.
inline void run_and_check(const char* title, const Dispatcher& dispatcher,
                          const Operation& operation) {
  const Reference reference(operation);
  const Kernel kernel = dispatcher.run(operation);
  const Validation validation = reference.check();
  std::printf("%s\n  %s\n  %s\n", title, kernel.name().c_str(), validation.text().c_str());
  failures += !validation;
}

inline void print_timing(const Timing& timing, const Problem& problem) {
  if (timing.median_ms != timing.median_ms) return void(std::puts("  The simulator has no speed."));
  std::printf("  %.4f ms (%.4f to %.4f), %.3f TFLOP/s, %.1f GB/s\n", timing.median_ms,
              timing.min_ms, timing.max_ms, timing.tflops(problem), timing.gb_per_second(problem));
}

inline void print_kernels(const Registry& registry) {
  std::printf("Registry '%s':\n", registry.name().c_str());
  for (const Kernel& kernel : registry.get_all()) std::printf("  %s\n", kernel.name().c_str());
}

// Each has other values.
inline Tensor random_tensor(Device device, Shape shape, DType dtype = DType::fp16) {
  static uint64_t seed = 0;
  return Tensor::random(device, dtype, std::move(shape), ++seed);
}

// With b column-major: the layout "rcr".
inline Gemm random_gemm(Device device, int m, int n, int k, DType dtype = DType::fp16) {
  return {.a = random_tensor(device, {m, k}, dtype),
          .b = random_tensor(device, {n, k}, dtype).transposed(),
          .out = Tensor(device, dtype, {m, n})};
}

void example(char** arguments);

int main(int, char** arguments) try {
  example(arguments);
  return failures > 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
