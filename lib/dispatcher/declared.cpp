// A program's declarations, and the kernels that the build generated from them.
#include <algorithm>
#include <iostream>
#include <list>

#include "ckt/dispatcher/generated.hpp"
#include "ckt/host/linked_code.hpp"
#include "ckt/host/target.hpp"
#include "registry.hpp"

namespace ckt::dispatcher {
namespace {

using detail::Access;

struct DeclaredSet {
  std::string name;
  KernelSet declarations = {};
  bool is_generated = false;
  std::vector<detail::RegistryEntry> entries = {};
};

// Libraries that are loaded later add to it too.
struct Declared {
  static Declared& all() {
    static auto* declared = new Declared;
    return *declared;
  }

  DeclaredSet* find(std::string_view name) {
    const auto found = std::ranges::find(sets, name, &DeclaredSet::name);
    return found == sets.end() ? nullptr : &*found;
  }
  DeclaredSet& find_or_add(const char* name) {
    return find(name) ? *find(name) : sets.emplace_back(DeclaredSet{name});
  }

  Mutex mutex;
  std::list<DeclaredSet> sets;
  std::list<ckt::Kernel> kernels;  // Those that no table has.
};

void register_set(Registry& registry, const DeclaredSet& set) {
  if (!set.is_generated) {
    throw UnsupportedError(join(
        "the set '", set.name, "' is declared, but its kernels were not generated: build with ",
        "`ck-tile compile`, or call ckt_declare_kernels(<target>) in CMake"));
  }
  for (const auto& [kernel, priority] : set.entries) registry.register_kernel(kernel, priority);
}

}  // namespace

bool detail::announce(const char* set, const char* record) {
  std::string_view lines = record;
  // The mark, and the line that says where the set is.
  for (int i = 0; i < 2; ++i) lines.remove_prefix(lines.find('\n') + 1);
  const std::lock_guard lock(Declared::all().mutex);
  Text& known = Access::lines(Declared::all().find_or_add(set).declarations.tag(set));
  // A header's declaration comes once for each file that includes it.
  if (known.view().find(lines) == lines.npos) known.add(lines);
  return true;
}

void detail::add_generated_kernel(const char* set, const char* row, int priority) {
  Declared& declared = Declared::all();
  const std::lock_guard lock(declared.mutex);
  DeclaredSet& own = declared.find_or_add(set);
  own.is_generated = true;
  if (!row) return;
  ckt::Kernel read{std::string_view(row)};
  const ckt::Kernel* kernel = built_in_kernel(read.name, read.arch);
  if (!kernel) kernel = &declared.kernels.emplace_back(std::move(read));
  own.entries.push_back({Access::kernel(*kernel), priority});
}

void detail::add_generated_code(const char* kernel, bool is_simulated, const char* begin,
                                const char* end) {
  add_linked_code(kernel, is_simulated ? CodeKind::simulator : CodeKind::device, {begin, end});
}

Registry Registry::declared() {
  Registry made("declared");
  const std::lock_guard lock(Declared::all().mutex);
  for (const DeclaredSet& set : Declared::all().sets) register_set(made, set);
  return made;
}

Registry Registry::declared(std::string_view name) {
  Registry made{std::string(name)};
  const std::lock_guard lock(Declared::all().mutex);
  if (const DeclaredSet* set = Declared::all().find(name)) {
    register_set(made, *set);
    return made;
  }
  std::string known;
  for (const DeclaredSet& set : Declared::all().sets)
    known += (known.empty() ? "" : ", ") + set.name;
  throw std::invalid_argument(
      join("there is no set '", name, "'; the program declares ", known.empty() ? "none" : known));
}

size_t register_generated_kernels(Registry& registry, std::string_view arch) {
  const Registry all = Registry::declared();
  return registry.merge_from(arch == ANY ? all : all.filter("arch", target(arch).name));
}

std::vector<std::string> KernelSet::declarations() const {
  std::vector<std::string> found;
  for (std::string_view rest = lines_.view(); !rest.empty();
       rest.remove_prefix(found.back().size() + 1)) {
    found.emplace_back(rest.substr(0, rest.find('\n')));
  }
  return found;
}

bool KernelSet::needs_expansion() const {
  const std::string_view lines = lines_.view();
  return lines.find("\"*\"") != lines.npos || lines.find("\"built_in\"") != lines.npos;
}

void KernelSet::print(std::ostream& stream) const {
  stream << tag() << ": " << size() << (size() == 1 ? " declaration\n" : " declarations\n");
  for (const std::string& line : declarations()) stream << "  " << line << "\n";
}

void KernelSet::print() const { print(std::cout); }

const KernelSetRegistry& KernelSetRegistry::instance() {
  static const KernelSetRegistry registry;
  return registry;
}

KernelSet KernelSetRegistry::get(std::string_view name) const {
  const std::lock_guard lock(Declared::all().mutex);
  const DeclaredSet* set = Declared::all().find(name);
  return set ? set->declarations : KernelSet();
}

bool KernelSetRegistry::has(std::string_view name) const {
  const std::lock_guard lock(Declared::all().mutex);
  return Declared::all().find(name);
}

std::vector<std::string> KernelSetRegistry::names() const {
  const std::lock_guard lock(Declared::all().mutex);
  std::vector<std::string> found;
  for (const DeclaredSet& set : Declared::all().sets) found.push_back(set.name);
  return found;
}

void KernelSetRegistry::print() const {
  for (const std::string& name : names()) get(name).tag(name).print();
}

}  // namespace ckt::dispatcher
