#include <ballast/core/math_options.h>
#include <ballast/cuda/libraries/cudnn_plan.h>

#include <algorithm>

namespace ballast::detail {
namespace {

constexpr int64_t kMostWorkspaceBytes = int64_t{1} << 30;

Descriptor describe_tensor(const Tensor& x, int64_t id) {
  const cudnnDataType_t type = x.dtype() == DType::Float16    ? CUDNN_DATA_HALF
                               : x.dtype() == DType::BFloat16 ? CUDNN_DATA_BFLOAT16
                                                              : CUDNN_DATA_FLOAT;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, std::vector<int64_t>(x.shape()))
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, std::vector<int64_t>(x.strides()))
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{16});
}

Descriptor describe_window(const Convolution& problem) {
  const int64_t axes = problem.x.rank() - 2;
  const auto all = [&](int64_t depth, Size2 size) {
    return axes == 3 ? std::vector{depth, size.height, size.width} : std::vector{size.height, size.width};
  };
  const std::vector<int64_t> padding = all(problem.depth_padding, problem.padding);
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, axes)
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, padding)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, padding)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, all(problem.depth_dilation, problem.dilation))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64,
           all(problem.depth_stride, problem.stride));
}

struct PassAttributes {
  cudnnBackendDescriptorType_t operation;
  std::array<Descriptor::Name, 4> parts;  // x, w, y and the window
  Descriptor::Name alpha, beta;
};

constexpr std::array<PassAttributes, 3> kPasses{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

EngineChoice read_choice(const Descriptor& configuration) {
  const Descriptor engine =
      configuration.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  EngineChoice choice{engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX), {}};
  for (const Descriptor& knob : configuration.children(
           CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    choice.knobs.emplace_back(
        knob.values<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1).at(0),
        knob.number(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE));
  }
  return choice;
}

bool compiles_at_run_time(const Descriptor& engine) {
  const auto notes = engine.values<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return std::find(notes.begin(), notes.end(), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) != notes.end();
}

}  // namespace

bool allows_transforms() { return math_options().tf32 || math_options().winograd; }

cudnnStatus_t CudnnPlan::run(cudnnHandle_t handle, const std::array<void*, 3>& tensors,
                             void* workspace) const {
  Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, std::vector<int64_t>{0, 1, 2})
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
           std::vector(tensors.begin(), tensors.end()))
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
      .finalize();
  return cudnnBackendExecute(handle, execution.get(), arguments.get());
}

CudnnProblem::CudnnProblem(cudnnHandle_t handle, ConvolutionPass pass, const Convolution& problem)
    : handle_(handle), dtype_(problem.x.dtype()), most_workspace_(kMostWorkspaceBytes) {
  // One engine for float32 weight gradients loses digits as Winograd's transform does, but carries no note.
  // Like the transforms, it needs several times the tensors' size.
  if (dtype_ == DType::Float32 && pass == ConvolutionPass::WeightGradient && !allows_transforms())
    most_workspace_ =
        std::min(most_workspace_, 2 * (problem.x.nbytes() + problem.w.nbytes() + problem.y.nbytes()));

  const PassAttributes& names = kPasses.at(static_cast<size_t>(pass));
  // cuDNN infers the number of groups from the channels of x and w.
  std::array parts{describe_tensor(problem.x, 0), describe_tensor(problem.w, 1),
                   describe_tensor(problem.y, 2), describe_window(problem)};
  Descriptor operation(names.operation);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].try_finalize()) return;
    operation.link(names.parts[i], {parts[i]});
  }
  supported_ = operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
                   .set(names.beta, CUDNN_TYPE_FLOAT, problem.adds ? 1.0F : 0.0F)
                   .try_finalize() &&
               graph_.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
                   .link(CUDNN_ATTR_OPERATIONGRAPH_OPS, {operation})
                   .try_finalize();
}

std::vector<CudnnPlan> CudnnProblem::candidates(size_t most, size_t most_compiled) const {
  constexpr int64_t kMostSuggestions = 96;
  std::vector<CudnnPlan> plans;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    if (!supported_ || plans.size() == most) break;
    // The second list has other settings for good engines, which in float32 may be a third faster. It also
    // has engines that take half a second to run once, so these are only a last resort.
    const bool adds_settings = !plans.empty();
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph_})
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristic.try_finalize()) continue;
    for (const Descriptor& configuration : heuristic.children(
             CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostSuggestions)) {
      const EngineChoice choice = read_choice(configuration);
      const auto same_engine = [&](const CudnnPlan& other) { return other.choice.engine == choice.engine; };
      const auto same_choice = [&](const CudnnPlan& other) { return other.choice == choice; };
      if ((adds_settings && std::ranges::none_of(plans, same_engine)) ||
          std::ranges::any_of(plans, same_choice))
        continue;
      const std::optional<Descriptor> engine = acceptable_engine(choice.engine);
      const bool compiles = engine && compiles_at_run_time(*engine);
      if (!engine || (compiles && most_compiled == 0)) continue;
      // Built from the choice alone, as a cached one will be, so that both are the same plan.
      if (auto found = plan(choice)) {
        plans.push_back(std::move(*found));
        most_compiled -= compiles ? 1 : 0;
      }
      if (plans.size() == most) break;
    }
  }
  return plans;
}

std::optional<Descriptor> CudnnProblem::acceptable_engine(int64_t index) const {
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  engine.link(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {graph_})
      .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, index);
  if (!engine.try_finalize()) return std::nullopt;
  const MathOptions math = math_options();
  for (const auto note : engine.values<cudnnBackendNumericalNote_t>(
           CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT)) {
    const bool transforms = note == CUDNN_NUMERICAL_NOTE_WINOGRAD || note == CUDNN_NUMERICAL_NOTE_FFT;
    if ((note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && !math.nondeterministic) ||
        (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && dtype_ == DType::Float32 && !math.tf32) ||
        (transforms && !allows_transforms()) || note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
        note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)
      return std::nullopt;
  }
  return engine;
}

std::optional<CudnnPlan> CudnnProblem::plan(const EngineChoice& choice) const try {
  const std::optional<Descriptor> engine = supported_ ? acceptable_engine(choice.engine) : std::nullopt;
  if (!engine) return std::nullopt;
  std::vector<Descriptor> knobs;
  for (const auto& [type, value] : choice.knobs) {
    if (type < 0 || type >= CUDNN_KNOB_TYPE_COUNTS) return std::nullopt;
    knobs.push_back(Descriptor(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE,
                             static_cast<cudnnBackendKnobType_t>(type))
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, value)
                        .finalize());
  }
  Descriptor configuration(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  configuration.link(CUDNN_ATTR_ENGINECFG_ENGINE, {*engine});
  if (!knobs.empty()) configuration.link(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs);
  if (!configuration.try_finalize()) return std::nullopt;
  Descriptor execution(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  execution.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_)
      .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration});
  if (!execution.try_finalize()) return std::nullopt;
  const int64_t workspace = execution.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  if (workspace > most_workspace_) return std::nullopt;
  return CudnnPlan{execution, workspace, choice};
} catch (const OutOfMemory&) {
  throw;
} catch (const Error&) {
  return std::nullopt;  // a choice from a damaged cache
}

}  // namespace ballast::detail
