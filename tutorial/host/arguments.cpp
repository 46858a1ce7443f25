#include "arguments.hpp"

#include <cctype>
#include <charconv>
#include <cstdio>
#include <cstring>

#include "ckt/host/errors.hpp"

namespace tutorial {
namespace {

constexpr const char* kCommonUsage =
    "  -device=NAME  gpu, gpu:N or sim:TARGET. Default: a GPU of a built target, else the "
    "simulator\n"
    "  -warmup=5 -repeat=20  launches on a GPU, untimed and timed\n";

struct UsageError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

int parse(const std::string& name, const std::string& text, int least, int most) {
  int value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end || value < least || value > most) {
    throw UsageError(
        ckt::join(name, " is '", text, "', but must be a whole number from ", least, " to ", most));
  }
  return value;
}

}  // namespace

Arguments::Arguments(int argc, char** argv, std::initializer_list<const char*> flags) {
  for (int index = 1; index < argc; ++index) {
    const std::string word = argv[index];
    const size_t dashes = word.find_first_not_of('-');
    if (dashes == 0 || dashes > 2 || std::isdigit(static_cast<unsigned char>(word[dashes]))) {
      words_.push_back(word);
      continue;
    }
    const size_t equals = word.find('=');
    const std::string name = word.substr(dashes, equals - dashes);
    bool is_known = name == "device" || name == "warmup" || name == "repeat";
    for (const char* flag : flags) is_known |= name == flag;
    if (!is_known) throw UsageError("there is no flag -" + name);
    if (equals == word.npos && index + 1 == argc) throw UsageError("-" + name + " needs a value");
    flags_.push_back({name, equals == word.npos ? argv[++index] : word.substr(equals + 1)});
  }
}

std::string Arguments::text(const std::string& flag, const std::string& otherwise) const {
  std::string value = otherwise;
  for (const Flag& given : flags_) {
    if (given.name == flag) value = given.value;
  }
  return value;
}

int Arguments::number(const std::string& flag, int otherwise, int least, int most) const {
  return parse("-" + flag, text(flag, std::to_string(otherwise)), least, most);
}

void Arguments::require(const std::string& flag, const std::string& value) const {
  if (const std::string given = text(flag, value); given != value) {
    throw UsageError(ckt::join("-", flag, " is '", given, "', but must be ", value));
  }
}

void Arguments::require_count(std::initializer_list<size_t> counts) const {
  std::string allowed;
  for (const size_t count : counts) {
    if (count == words_.size()) return;
    allowed += ckt::join(allowed.empty() ? "" : " or ", count);
  }
  throw UsageError(
      ckt::join("the number of plain arguments is ", words_.size(), ", but must be ", allowed));
}

int Arguments::number_at(size_t index, const char* name, int otherwise, int least, int most) const {
  return index < words_.size() ? parse(name, words_[index], least, most) : otherwise;
}

int exit_status(int argc, char** argv, const char* usage, bool (*program)(int, char**)) {
  const auto print_usage = [&](FILE* to) {
    std::fprintf(to, "usage: %s %s\n%s", argv[0], usage, kCommonUsage);
  };
  for (int index = 1; index < argc; ++index) {
    for (const char* flag : {"-h", "-help", "--help"}) {
      if (std::strcmp(argv[index], flag) == 0) return print_usage(stdout), 0;
    }
  }
  try {
    return program(argc, argv) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "error: %s\n", error.what());
    if (dynamic_cast<const UsageError*>(&error)) print_usage(stderr);
    return 2;
  }
}

}  // namespace tutorial
