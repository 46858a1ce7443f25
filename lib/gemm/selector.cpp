#include "selector.hpp"

#include <algorithm>

#include "ckt/host/errors.hpp"
#include "key.hpp"
#include "recent_choices.hpp"

namespace ckt::gemm_detail {
namespace {

// Any kernel can store a column-major result, only slowly. So where none takes a problem as it is
// oriented, its transpose may do.
class Transpose {
 public:
  static bool exists(const Request& request) {
    return !request.is_list && can_transpose(request.problems.front());
  }

  explicit Transpose(const Request& original)
      : problem_(transposed(original.problems.front())), request_(original) {
    request_.problems = {&problem_, 1};
  }
  Transpose(const Transpose&) = delete;

  const Request& request() const { return request_; }

 private:
  GemmParams problem_;
  Request request_;
};

bool suits_groups(const Schedule& schedule) {
  return schedule.kind == Schedule::Kind::automatic ||
         schedule.kind == Schedule::Kind::data_parallel;
}

void require_valid_schedule(const Request& request) {
  if (!request.is_grouped() || suits_groups(request.schedule)) return;
  throw UnsupportedError(join("the schedule is ", name_of(request.schedule),
                              ", but a grouped GEMM is one data-parallel launch"));
}

}  // namespace

class Selector::GemmJudge final : public Judge {
 public:
  GemmJudge(const Selector& selector, const Request& given, const Request& judged)
      : selector_(selector), given_(given), judged_(judged) {
    // Widening would gain a few percent at best, on tiny problems, and double the time to choose.
    if (!is_byte_float(type_of_a())) return;
    has_own_type_ = std::ranges::any_of(selector.candidates(), [&](const Candidate* candidate) {
      return candidate->style != Style::cpu && candidate->dtype == type_of_a() &&
             std::ranges::all_of(judged.problems, [&](const GemmParams& problem) {
               return candidate->fit(problem, judged).refusal == Refusal::none;
             });
    });
  }

  KernelTable& table() const override { return gemm_table(); }
  std::span<const Kernel* const> kernels() const override { return selector_.kernels(); }

  // Most of the CPU's kernels are for another type, or for instructions that it lacks.
  size_t next_plausible(size_t kernel) const override {
    const auto candidates = selector_.candidates();
    const auto is_plausible = [dtype = type_of_a()](const Candidate* candidate) {
      return candidate->style != Style::cpu ||
             (candidate->dtype == dtype && candidate->isa_is_present);
    };
    return std::find_if(candidates.begin() + kernel, candidates.end(), is_plausible) -
           candidates.begin();
  }

  std::optional<Decision>* memory() const override {
    return judged_.is_list ? nullptr : &remembered_choice(selector_.serial_, judged_);
  }

  Estimate estimate(size_t kernel, const Schedule& preferred) const override {
    const Candidate& candidate = *selector_.candidates()[kernel];
    if (widens_needlessly(candidate) || !candidate.takes_types(judged_.problems.front())) return {};
    Request request = judged_;
    const bool is_free = request.schedule.kind == Schedule::Kind::automatic;
    if (is_free && (!request.is_grouped() || suits_groups(preferred))) request.schedule = preferred;
    const Evaluation evaluation = evaluate(selector_.machine_, candidate, request);
    if (evaluation.refusal != Refusal::none) return {};
    return {evaluation.seconds, evaluation.schedule};
  }

  std::string comment(size_t kernel) const override {
    const Candidate& candidate = *selector_.candidates()[kernel];
    const Evaluation evaluation = evaluate(selector_.machine_, candidate, judged_);
    if (evaluation.refusal != Refusal::none) {
      return candidate.explain(evaluation.refusal, *evaluation.refused);
    }
    if (widens_needlessly(candidate)) {
      return "it would widen the operands, and a kernel of their own type can serve";
    }
    const std::string purpose = candidate.dtype != type_of_a() ? "widen"
                                : evaluation.transposes        ? "transpose"
                                                               : "align";
    return evaluation.copies >= 2   ? "copies both operands to " + purpose + " them"
           : evaluation.copies == 1 ? "copies one operand to " + purpose + " it"
                                    : "";
  }

  std::string key() const override {
    if (given_.is_list) return key_of(given_);
    const GemmParams problem = folded(given_.problems.front());
    Request request = given_;
    request.problems = {&problem, 1};
    return key_of(request);
  }

  bool has_exact_key() const override { return gemm_detail::has_exact_key(given_); }

 private:
  DType type_of_a() const { return judged_.problems.front().a.dtype; }
  bool widens_needlessly(const Candidate& candidate) const {
    return has_own_type_ && candidate.dtype != type_of_a();
  }

  bool has_own_type_ = false;  // For 8-bit floats: a kernel takes them as they are.
  const Selector& selector_;
  const Request& given_;
  const Request& judged_;
};

Selector::Selector(const Policy& policy, const Target& target, int compute_units)
    : SelectorBase(policy, target, compute_units, gemm_table(), {"gemm"}) {}

Choice Selector::choose(const Question& question, const Device* device) const {
  require_valid_schedule(question.oriented);
  const Site site = site_of(device);
  const GemmJudge judge(*this, question.given, question.oriented);
  if (const auto decision = decide(*policy_, site, judge)) {
    return {candidates()[decision->position], *decision};
  }
  if (Transpose::exists(question.oriented)) {
    const Transpose other(question.oriented);
    const GemmJudge second(*this, question.given, other.request());
    if (const auto decision = decide(*policy_, site, second)) {
      return {candidates()[decision->position], *decision, true};
    }
  }
  refuse(*policy_, site, judge);
}

Explanation Selector::explain(const Question& question, const Device* device) const {
  require_valid_schedule(question.oriented);
  const Site site = site_of(device);
  Explanation first =
      ckt::explain(*policy_, site, GemmJudge(*this, question.given, question.oriented));
  if (first.decision || !Transpose::exists(question.oriented)) return first;
  const Transpose other(question.oriented);
  Explanation second =
      ckt::explain(*policy_, site, GemmJudge(*this, question.given, other.request()));
  return second.decision ? second : first;
}

Choice Selector::insist(const Kernel& kernel, const Question& question) const {
  require_valid_schedule(question.oriented);
  const Candidate& candidate = candidate_of<Candidate>(kernel);
  const auto choice = [&](const Evaluation& evaluation, bool transposes) {
    return Choice{&candidate,
                  {0, &kernel, Basis::named, evaluation.schedule, evaluation.seconds},
                  transposes};
  };
  const Evaluation first = evaluate(machine_, candidate, question.oriented);
  if (first.refusal == Refusal::none) return choice(first, false);
  if (Transpose::exists(question.oriented)) {
    const Transpose other(question.oriented);
    const Evaluation second = evaluate(machine_, candidate, other.request());
    if (second.refusal == Refusal::none) return choice(second, true);
  }
  throw UnsupportedError(
      join(kernel.name, " cannot run: ", candidate.explain(first.refusal, *first.refused)));
}

void Selector::report(const Question& question, const Choice& choice) const {
  report_choice(GemmJudge(*this, question.given, question.oriented), choice.decision);
}

}  // namespace ckt::gemm_detail
