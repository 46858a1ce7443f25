#include "selector.hpp"

#include "ckt/host/errors.hpp"
#include "ckt/host/recent_choices.hpp"
#include "ckt/host/strided_array.hpp"
#include "cost_model.hpp"
#include "key.hpp"

namespace ckt::conv_detail {
namespace {

bool is_plausible(const Candidate& kernel, const Request& request) {
  return kernel.dtype == request.problem.dtype && kernel.isa_is_present;
}

// Why the kernel cannot serve; or, if it can, what it copies.
std::string comment_on(const Machine& machine, const Candidate& kernel, const Request& request) {
  if (kernel.dtype != request.problem.dtype) {
    return join("it takes ", name_of(kernel.dtype), ", and the tensors are ",
                name_of(request.problem.dtype));
  }
  if (!kernel.isa_is_present) return join("this processor lacks ", kernel.isa);
  const Evaluation evaluation = evaluate(machine, kernel, request, request.options.schedule);
  if (evaluation.refusal) return evaluation.refusal;
  const int inputs = evaluation.copied_inputs;
  if (inputs == 0) return evaluation.copies_result ? "copies the result" : "";
  return join(inputs == 1 ? "copies one input" : "copies both inputs",
              evaluation.copies_result ? " and the result" : "");
}

}  // namespace

class Selector::ConvJudge final : public Judge {
 public:
  ConvJudge(const Selector& selector, const Request& request)
      : selector_(selector), request_(request), own_(selector.of_op(request.problem.direction)) {}

  KernelTable& table() const override { return conv_table(); }
  std::span<const Kernel* const> kernels() const override { return own_.kernels; }

  std::optional<Decision>* memory() const override {
    return &recent_choice(signature_of(selector_.serial_, request_));
  }

  Estimate estimate(size_t kernel, const Schedule& preferred) const override {
    const Candidate& candidate = *own_.candidates[kernel];
    if (!is_plausible(candidate, request_)) return {};
    const Schedule& asked = request_.options.schedule;
    const bool is_free = asked.kind == Schedule::Kind::automatic;
    return evaluate(selector_.machine_, candidate, request_, is_free ? preferred : asked).estimate;
  }

  std::string comment(size_t kernel) const override {
    return comment_on(selector_.machine_, *own_.candidates[kernel], request_);
  }

  std::string key() const override { return key_of(request_); }

 private:
  const Selector& selector_;
  const Request& request_;
  const OfOp& own_;
};

Selector::Selector(const Policy& policy, const Target& target, int compute_units)
    : SelectorBase(policy, target, compute_units, conv_table(),
                   {name_of(ConvDirection::forward), name_of(ConvDirection::backward_data),
                    name_of(ConvDirection::backward_weight)}) {}

Choice Selector::choose(const Request& request, const Device* device) const {
  const Decision decision = decide_or_refuse(ConvJudge(*this, request), device);
  return {of_op(request.problem.direction).candidates[decision.position], decision};
}

Explanation Selector::explain(const Request& request, const Device* device) const {
  return ckt::explain(*policy_, site_of(device), ConvJudge(*this, request));
}

Choice Selector::insist(const Request& request) const {
  const Kernel& kernel = *request.options.kernel;
  require_match(kernel, name_of(request.problem.direction), *target_);
  if (request.options.policy)
    policy_->require_own(kernel, of_op(request.problem.direction).kernels);
  const Candidate& candidate = candidate_of<Candidate>(kernel);
  const Estimate estimate =
      is_plausible(candidate, request)
          ? evaluate(machine_, candidate, request, request.options.schedule).estimate
          : Estimate{};
  if (!estimate.can_serve()) {
    throw UnsupportedError(
        join(kernel.name, " cannot run: ", comment_on(machine_, candidate, request)));
  }
  return {&candidate, {0, &kernel, Basis::named, estimate.schedule, estimate.seconds}};
}

void Selector::report(const Request& request, const Choice& choice) const {
  report_choice(ConvJudge(*this, request), choice.decision);
}

}  // namespace ckt::conv_detail
