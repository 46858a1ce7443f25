#include "selector.hpp"

#include "ckt/host/errors.hpp"
#include "ckt/host/recent_choices.hpp"
#include "key.hpp"
#include "signature.hpp"

namespace ckt::attention_detail {
namespace {

using Kind = Schedule::Kind;

constexpr const char* kTooManyItems = "its 31-bit item numbers cannot cover the problem";

bool suits(const Schedule& schedule, Op op) {
  return schedule.kind != Kind::stream_k && (op != Op::backward || splits_of(schedule) == 1) &&
         splits_of(schedule) >= 1;
}

void require_valid_schedule(const Request& request) {
  if (suits(request.options.schedule, request.op)) return;
  throw UnsupportedError(join("the schedule is ", name_of(request.options.schedule), ", but ",
                              name_of(request.op), " takes only data_parallel",
                              request.backward ? "" : " and split_k, with at least one split"));
}

}  // namespace

class Selector::AttentionJudge final : public Judge {
 public:
  AttentionJudge(const Selector& selector, const Request& request)
      : selector_(selector), request_(request), own_(selector.of_op(request.op)) {}

  KernelTable& table() const override { return attention_table(); }
  std::span<const Kernel* const> kernels() const override { return own_.kernels; }

  size_t next_plausible(size_t kernel) const override {
    const auto& candidates = own_.candidates;
    while (kernel < candidates.size() && candidates[kernel]->dtype != request_.problem.q.dtype) {
      ++kernel;
    }
    return kernel;
  }

  std::optional<Decision>* memory() const override {
    return &recent_choice(signature_of(selector_.serial_, request_));
  }

  Estimate estimate(size_t kernel, const Schedule& preferred) const override {
    const Candidate& candidate = *own_.candidates[kernel];
    if (!candidate.fits(request_)) return {};
    const Schedule& asked = request_.options.schedule;
    const bool is_free = asked.kind == Kind::automatic && suits(preferred, request_.op);
    return model().estimate(candidate, is_free ? preferred : asked);
  }

  std::string comment(size_t kernel) const override {
    const Candidate& candidate = *own_.candidates[kernel];
    if (std::string reason; !candidate.fits(request_, &reason)) return reason;
    if (candidate.style == Style::cpu) return "";
    if (!estimate(kernel, {}).can_serve()) return kTooManyItems;
    const int pack = request_.backward ? 1 : pack_of(candidate, request_, model().lengths());
    const int copies = Copies(request_).count;
    return join(pack > 1 ? join("packs ", pack, " heads in a tile", copies ? "; " : "") : "",
                copies > 1    ? join("copies ", copies, " inputs to align them")
                : copies == 1 ? "copies one input to align it"
                              : "");
  }

  std::string key() const override { return key_of(request_); }
  bool has_exact_key() const override { return attention_detail::has_exact_key(request_); }

 private:
  // A remembered choice needs none.
  const CostModel& model() const {
    return model_ ? *model_ : model_.emplace(selector_.machine_, request_);
  }

  const Selector& selector_;
  const Request& request_;
  const OfOp& own_;
  mutable std::optional<CostModel> model_;
};

Selector::Selector(const Policy& policy, const Target& target, int compute_units)
    : SelectorBase(policy, target, compute_units, attention_table(),
                   {name_of(Op::forward), name_of(Op::backward), name_of(Op::cache)}) {}

Choice Selector::choose(const Request& request, const Device* device) const {
  require_valid_schedule(request);
  const Decision decision = decide_or_refuse(AttentionJudge(*this, request), device);
  return {of_op(request.op).candidates[decision.position], decision};
}

Explanation Selector::explain(const Request& request, const Device* device) const {
  require_valid_schedule(request);
  return ckt::explain(*policy_, site_of(device), AttentionJudge(*this, request));
}

Choice Selector::insist(const Request& request) const {
  const Kernel& kernel = *request.options.kernel;
  require_match(kernel, name_of(request.op), *target_);
  if (request.options.policy) policy_->require_own(kernel, of_op(request.op).kernels);
  require_valid_schedule(request);
  const Candidate& candidate = candidate_of<Candidate>(kernel);
  std::string reason;
  if (candidate.fits(request, &reason)) {
    const Estimate estimate =
        CostModel(machine_, request).estimate(candidate, request.options.schedule);
    if (estimate.can_serve()) {
      return {&candidate, {0, &kernel, Basis::named, estimate.schedule, estimate.seconds}};
    }
    reason = kTooManyItems;
  }
  throw UnsupportedError(join(kernel.name, " cannot run: ", reason));
}

void Selector::report(const Request& request, const Choice& choice) const {
  report_choice(AttentionJudge(*this, request), choice.decision);
}

}  // namespace ckt::attention_detail
