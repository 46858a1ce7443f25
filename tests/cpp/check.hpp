// The little that CTest's executables need: TEST, CHECK, CHECK_THROWS and main().
#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace check {

// Not a std::exception, so that the code under test cannot swallow it.
struct Failure {
  std::string message;
};

inline std::vector<std::pair<const char*, void (*)()>> tests;

[[noreturn]] inline void fail(const char* file, int line, const std::string& what) {
  throw Failure{std::string(file) + ":" + std::to_string(line) + ": " + what};
}

template <class Exception, class Action>
void expect_throw(const char* file, int line, const std::string& part, Action action) {
  try {
    action();
  } catch (const Exception& error) {
    if (std::string(error.what()).find(part) != std::string::npos) return;
    fail(file, line, "'" + part + "' is not in '" + error.what() + "'");
  }
  fail(file, line, "nothing was thrown");
}

}  // namespace check

#define TEST(name)                                                                          \
  static void name();                                                                       \
  [[maybe_unused]] static const auto name##_entry = check::tests.emplace_back(#name, name); \
  static void name()

#define CHECK(...) ((__VA_ARGS__) ? void() : check::fail(__FILE__, __LINE__, #__VA_ARGS__))

#define CHECK_THROWS(Exception, part, ...) \
  check::expect_throw<Exception>(__FILE__, __LINE__, part, [&] { __VA_ARGS__; })

int main() {
  int failed = 0;
  for (const auto& [name, test] : check::tests) {
    try {
      test();
      std::printf("ok      %s\n", name);
    } catch (const check::Failure& failure) {
      ++failed;
      std::printf("FAILED  %s: %s\n", name, failure.message.c_str());
    } catch (const std::exception& error) {
      ++failed;
      std::printf("FAILED  %s threw: %s\n", name, error.what());
    }
    std::fflush(stdout);
  }
  return failed > 0 || check::tests.empty();
}
