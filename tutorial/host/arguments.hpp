// A program's command line.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

namespace tutorial {

// Flags are written -name=value or -name value, with one dash or two. Bad input throws
// std::invalid_argument.
class Arguments {
 public:
  // Every program also takes -device, -warmup and -repeat.
  Arguments(int argc, char** argv, std::initializer_list<const char*> flags);

  std::string text(const std::string& flag, const std::string& otherwise) const;
  int number(const std::string& flag, int otherwise, int least, int most) const;
  // A flag that CK's program has, of which ours takes one value.
  void require(const std::string& flag, const std::string& value) const;

  // The words that are no flags. `name` is for messages.
  void require_count(std::initializer_list<size_t> counts) const;
  int number_at(size_t index, const char* name, int otherwise, int least, int most) const;

 private:
  struct Flag {
    std::string name, value;
  };
  std::vector<Flag> flags_;
  std::vector<std::string> words_;
};

// Sizes and the tiles that overhang them stay below 2^31.
inline constexpr int kMaxSize = 1 << 30;

// Runs `program`, which returns false for a wrong result. The exit status is then 1, and it is 2
// after an error.
int exit_status(int argc, char** argv, const char* usage, bool (*program)(int, char**));

}  // namespace tutorial
