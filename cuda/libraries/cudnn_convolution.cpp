// Chooses a cuDNN plan for each convolution, once, and runs it.
#include <ballast/core/base/environment.h>
#include <ballast/core/base/log.h>
#include <ballast/core/math_options.h>
#include <ballast/core/runtime/capture.h>
#include <ballast/core/runtime/launch_count.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/cuda/libraries/cudnn_convolution.h>
#include <ballast/cuda/libraries/cudnn_trials.h>
#include <ballast/cuda/runtime/context.h>
#include <ballast/cuda/runtime/with_room.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <numeric>
#include <utility>

namespace ballast::detail {
namespace {

constexpr size_t kTimedPlans = 20;
// Below both, every plan takes about as long as its launch.
constexpr double kLeastFlopsToTime = 1e8;
constexpr int64_t kLeastBytesToTime = 2 << 20;
// Times this close are within the noise of measuring, and then the smaller workspace wins.
constexpr float kSameTime = 1.02F;

// cuDNN compiles most of its good depthwise kernels at run time, and without them is left with one that is 8
// to 15 times slower. For other convolutions such engines gained at most 16% in a survey on an H100, which
// is not worth half a second for each shape at every start.
bool may_compile(const Convolution& problem) { return problem.groups > 1 && problem.w.size(1) == 1; }

cudnnHandle_t make_handle(cudaStream_t stream) {
  cudnnHandle_t handle = nullptr;
  with_room([&] { check_cudnn(cudnnCreate(&handle)); });
  check_cudnn(cudnnSetStream(handle, stream));
  return handle;
}

bool worth_timing(const Convolution& p) {
  const double flops = 2 * static_cast<double>(p.y.numel()) * static_cast<double>(p.w.shape().numel(1));
  return flops >= kLeastFlopsToTime || p.x.nbytes() + p.y.nbytes() >= kLeastBytesToTime;
}

// Keys are kept in files. A change to which engines compete needs a new word, and old keys then go unused.
std::string plan_key(ConvolutionPass pass, const Convolution& p, const std::string& input) {
  const MathOptions math = math_options();
  return text(
      "pass ", static_cast<int>(pass), " ", p.x.dtype(), " ", p.x.layout(), " ", input, " ", p.w.shape(),
      " stride ", p.stride, " padding ", p.padding, " dilation ", p.dilation,
      p.x.rank() == 5 ? text(" depth ", p.depth_stride, " ", p.depth_padding, " ", p.depth_dilation) : "",
      p.adds ? " adds" : "", math.tf32 ? " tf32" : "", math.nondeterministic ? " nondeterministic" : "",
      math.winograd && !math.tf32 ? " winograd" : "", may_compile(p) ? " compiles" : "");
}

// Stands for all inputs whose size has the same power of two, or one that is `doublings` away.
std::string key_of_sizes(ConvolutionPass pass, const Convolution& p, int doublings) {
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(p.x.numel())));
  return plan_key(pass, p, text(p.x.size(1), " channels, below 2^", bits + doublings));
}

class Planner {
 public:
  // A handle serves one thread at a time, and so does the rest. Making room for a handle may convolve.
  std::recursive_mutex mutex;

  // One for each set of streams, since a capture draws in any stream that cuDNN keeps within a handle.
  cudnnHandle_t handle() {
    cudnnHandle_t& handle = handles_[&CudaContext::get().stream_set()];
    if (handle == nullptr) handle = make_handle(cuda_stream());
    return handle;
  }

  // Null if cuDNN has none. It is valid until the next call.
  const CudnnPlan* plan(ConvolutionPass pass, const Convolution& p) {
    const std::string key = plan_key(pass, p, text(p.x.shape()));
    auto known = plans_.find(key);
    if (known == plans_.end()) {
      if (const CudnnPlan* borrowed = adopted_.contains(key) ? nullptr : borrow(key, pass, p))
        return borrowed;
      known = plans_.emplace(key, choose(key, pass, p)).first;
      if (known->second && worth_timing(p)) {
        for (const int doublings : {-1, 0, 1})
          adopted_.try_emplace(key_of_sizes(pass, p, doublings), known->second->choice);
      }
    }
    return known->second ? &*known->second : nullptr;
  }

  static Planner& get() {
    CudaContext::get();
    static Planner& planner = *new Planner;
    return planner;
  }

  std::string choices() const {
    PlanCache::Choices all = adopted_;
    for (const auto& [key, plan] : plans_) {
      if (plan) all[key] = plan->choice;
    }
    return PlanCache::to_text(all, platform_);
  }

  // Whatever was chosen before is forgotten, since it would steer later choices away from the saved run's.
  void adopt(const std::string& text) {
    PlanCache::Choices choices = PlanCache::from_text(text, platform_);
    if (choices.empty()) return;
    adopted_ = std::move(choices);
    borrowed_.clear();
    std::erase_if(plans_, [&](const auto& entry) {
      const auto& [key, plan] = entry;
      if (!plan || (adopted_.contains(key) && adopted_.at(key) == plan->choice)) return false;
      retired_.emplace(plan->execution.get(), *plan);
      return true;
    });
  }

 private:
  // Where sizes change every step, timing each would take far longer than the steps. So a new size takes the
  // choice for a similar one. That depends only on the order in which sizes come, so runs still repeat.
  const CudnnPlan* borrow(const std::string& key, ConvolutionPass pass, const Convolution& p) {
    constexpr size_t kMostBorrowed = 4096;
    auto found = borrowed_.find(key);
    if (found == borrowed_.end()) {
      const auto similar = adopted_.find(key_of_sizes(pass, p, 0));
      if (similar == adopted_.end()) return nullptr;
      const std::optional<CudnnPlan> plan = CudnnProblem(handle(), pass, p).plan(similar->second);
      if (!plan) return nullptr;
      if (borrowed_.size() == kMostBorrowed) borrowed_.clear();
      found = borrowed_.emplace(key, *plan).first;
    }
    if (Capture::on(Device::CUDA) != nullptr) retired_.emplace(found->second.execution.get(), found->second);
    return &found->second;
  }

  std::optional<CudnnPlan> choose(const std::string& key, ConvolutionPass pass, const Convolution& p) {
    const CudnnProblem problem(handle(), pass, p);
    if (const auto choice = adopted_.contains(key) ? adopted_.at(key) : cache_.find(key)) {
      if (auto cached = problem.plan(*choice)) return cached;
    }
    const bool timed = worth_timing(p);
    std::vector<CudnnPlan> plans =
        timed ? problem.candidates(kTimedPlans, may_compile(p) ? 2 : 0) : problem.candidates(1, 0);
    // cuDNN has engines for every plain forward pass, unless it cannot load its other libraries.
    if (plans.empty() && pass == ConvolutionPass::Output && !p.adds && !std::exchange(warned_, true)) {
      log_message(LogLevel::Warning, text("conv2d: cuDNN has no engine for ", key,
                                          ", so such convolutions are slower, by im2col. ",
                                          "If all are, its installation is incomplete"));
    }
    if (plans.empty()) return std::nullopt;
    if (timing_handle_ == nullptr) timing_handle_ = make_handle(CudaContext::get().timing_stream);
    std::optional<PlanTrials> trials;
    const auto on_trial = [&]() -> PlanTrials& {
      return trials ? *trials : trials.emplace(timing_handle_, pass, p);
    };
    // A user who has allowed the transforms has accepted what they make of an infinity.
    const auto sound = [&](const CudnnPlan& plan) {
      if (allows_transforms()) return true;
      const int64_t width = p.groups > 1 ? std::min(p.w.size(1), p.w.size(0) / p.groups) : 0;
      std::optional<bool>& verdict = keeps_infinity_[{plan.choice.engine, pass, p.x.dtype(), width}];
      if (!verdict) verdict = on_trial().keeps_infinity(plan, may_have_stray_nans(pass, p));
      return verdict.value_or(true);
    };
    if (!timed && !sound(plans[0])) plans = problem.candidates(kTimedPlans, 0);
    if (!timed) {
      const auto first_sound = std::ranges::find_if(plans, sound);
      return first_sound != plans.end() ? std::optional(*first_sound) : std::nullopt;
    }

    std::vector<float> times;
    times.reserve(plans.size());
    float fastest = std::numeric_limits<float>::infinity();
    for (const CudnnPlan& plan : plans)
      fastest = std::min(fastest, times.emplace_back(on_trial().time(plan, fastest)));
    std::vector<size_t> order(plans.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t i) { return times[i]; });
    const auto first_sound = std::ranges::find_if(order, [&](size_t i) {
      return (std::isfinite(times[i]) || !std::isfinite(fastest)) && sound(plans[i]);
    });
    if (first_sound == order.end()) return std::nullopt;
    size_t best = *first_sound;
    const float least = times[best];
    for (size_t i = 0; i < plans.size(); ++i) {
      if (times[i] <= least * kSameTime && plans[i].workspace_bytes < plans[best].workspace_bytes / 2 &&
          sound(plans[i]))
        best = i;
    }
    log_message(LogLevel::Debug, text("conv2d: ", key, ": engine ", plans[best].choice.engine, ", ",
                                      least * 1000, " us, workspace ", plans[best].workspace_bytes));
    if (!on_trial().cramped() && std::isfinite(least)) cache_.store(key, plans[best].choice);
    return plans[best];
  }

  std::map<const StreamSet*, cudnnHandle_t> handles_;
  cudnnHandle_t timing_handle_ = nullptr;
  std::string platform_ = text(CudaContext::get().properties.name, " cudnn ", cudnnGetVersion());
  PlanCache cache_{PlanCache::path_for(platform_)};
  bool warned_ = false;
  // By the engine, the pass, the type, and the channels in a group if there are several.
  std::map<std::tuple<int64_t, ConvolutionPass, DType, int64_t>, std::optional<bool>> keeps_infinity_;
  PlanCache::Choices adopted_;                // from checkpoints, and for ranges of sizes
  std::map<const void*, CudnnPlan> retired_;  // which a captured graph may still run
  std::map<std::string, CudnnPlan> borrowed_;
  std::map<std::string, std::optional<CudnnPlan>> plans_;
};

// Empty where cuDNN does not serve.
std::optional<CudnnPlan> plan_for(ConvolutionPass pass, const Convolution& problem) {
  // Some releases accept a tensor of 2^31 elements, and then address it with 32 bits.
  const bool huge = std::max({problem.x.numel(), problem.w.numel(), problem.y.numel()}) > INT32_MAX;
  const bool beyond_mending = problem.adds && may_have_stray_nans(pass, problem);
  if (huge || beyond_mending || problem.x.dtype() == DType::Float64 || environment_flag("BALLAST_NO_CUDNN"))
    return std::nullopt;
  const std::lock_guard lock(Planner::get().mutex);
  const CudnnPlan* plan = Planner::get().plan(pass, problem);
  return plan != nullptr ? std::optional(*plan) : std::nullopt;
}

}  // namespace

bool may_have_stray_nans(ConvolutionPass pass, const Convolution& p) {
  return pass != ConvolutionPass::WeightGradient && p.groups > 1 &&
         std::min(p.w.size(1), p.w.size(0) / p.groups) < 16 && !allows_transforms();
}

bool cudnn_supports(ConvolutionPass pass, const Convolution& problem) {
  return plan_for(pass, problem).has_value();
}

bool convolve_with_cudnn(ConvolutionPass pass, const Convolution& problem) {
  const std::optional<CudnnPlan> plan = plan_for(pass, problem);
  if (!plan) return false;
  static LaunchCounter launches("cuDNN");
  launches.add();
  Planner& planner = Planner::get();
  std::array tensors{problem.x, problem.w, problem.y};
  const size_t result = result_of(pass);
  std::array<void*, 3> addresses{};
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i] = starting_a_pack(tensors[i]);  // the result always does
    addresses[i] = i == result ? write_bytes(tensors[i]) : const_cast<void*>(read_bytes(tensors[i]));
  }
  const Tensor workspace = empty({plan->workspace_bytes}, {DType::UInt8, Device::CUDA});
  void* scratch = write_bytes(workspace);
  const std::lock_guard lock(planner.mutex);  // after the gate, which may wait for another thread
  check_cudnn(cudnnSetStream(planner.handle(), cuda_stream()));
  check_cudnn(plan->run(planner.handle(), addresses, scratch));
  return true;
}

std::string cudnn_plans() {
  const std::lock_guard lock(Planner::get().mutex);
  return Planner::get().choices();
}

void adopt_cudnn_plans(const std::string& plans) {
  const std::lock_guard lock(Planner::get().mutex);
  Planner::get().adopt(plans);
}

}  // namespace ballast::detail
