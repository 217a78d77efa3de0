#pragma once

#include <ballast/autograd/hooks.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/runtime/recording.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/core/runtime/trace.h>

#include <deque>
#include <span>
#include <unordered_map>

namespace ballast::detail {

// A tensor that a node keeps for backward, registered with its storage so that writes to it are noticed.
class SavedTensor {
 public:
  SavedTensor(const std::string& op, const Tensor& x);
  SavedTensor(SavedTensor&&) noexcept = default;
  ~SavedTensor();

  // A new handle, which no tape knows.
  Tensor tensor() const;
  bool intact() const;

 private:
  // Half the size of a handle, and a long tape is bound by its memory.
  std::shared_ptr<Storage> storage_;
  int64_t offset_ = 0;
  int64_t generation_ = 0;
  Shape shape_;
  TensorOptions options_;
  Storage::ReaderHandle reader_;
};

class TapeState final : public ViewRecorder {
 public:
  using Delivery = std::function<void(const Tensor& leaf, Tensor gradient)>;

  TapeState() = default;
  ~TapeState();
  // This thread's tape, if it is recording.
  static TapeState* recording();
  static TapeState& of(const Tape& tape) { return *tape.state_; }
  // The running tape that recorded `x`, or null.
  static TapeState* owner_of(const Tensor& x);
  // The gradient that later ops have already given an input, if it may be changed; otherwise undefined. An op
  // can add its own to that in place, and then leaves that input's gradient undefined.
  static const Tensor& partial_gradient(const Backward& context, size_t input) {
    return context.partials_.at(input);
  }

  // It expires when backward begins, or the tape ends.
  std::weak_ptr<void> running() const { return running_; }
  bool tracks(const Tensor& x) const;
  bool uses(const Tensor& leaf) const { return leaf_slots_.contains(&impl(leaf)); }
  // Those that an op has read, in the order of their first use.
  Tensors leaves() const;
  // Replaces the outputs by handles that the tape knows, unless all inputs are constants.
  void record(const std::string& op, const Tensors& inputs, std::span<Tensor> outputs, const Tensors& saved,
              BackwardFunction backward);
  Tensor record_view(const char* op, const Tensor& source, const Tensor& result) override;
  // On the gradient of a tensor that this tape tracks, for as long as someone owns the hook.
  void add_hook(const Tensor& x, const std::shared_ptr<GradientHook>& hook);
  // Runs backward, handing over each leaf's gradient (undefined if it got none) once it is complete.
  void run(const Tensors& outputs, const Tensors& gradients, const Delivery& deliver);
  // Runs backward, and returns the gradients of tensors that this tape tracks.
  Tensors gradients(const Tensors& outputs, const Tensors& output_gradients, const Tensors& wanted);

  // Tape::backward() calls it with each leaf in use as soon as its grad() is complete.
  std::function<void(const Tensor& leaf)> on_gradient;
  // They are called if the tape ends without having run backward.
  std::vector<std::function<void()>> on_abandon;
  // Off on a tape whose leaves' gradients go on to another, which will call their hooks.
  bool calls_leaf_hooks = true;

 private:
  static constexpr int64_t kConstant = -1;

  // A differentiable value. Only a leaf's tensor is held, so that the tape keeps no activation alive by
  // itself.
  struct Slot {
    Shape shape;
    TensorOptions options;
    Tensor leaf{};
    Tensor gradient{};
  };
  struct Node {
    std::string op;
    std::vector<int64_t> inputs;
    int64_t first_output;
    int32_t outputs;
    TracePlace place;
    std::vector<SavedTensor> saved;
    BackwardFunction backward;
  };

  // Where a view lies in its source, in elements.
  struct Window {
    int64_t source;
    int64_t offset;
  };

  int64_t slot_of(const Tensor& x);
  int64_t slot_of_view(const Tensor& view);
  void skip_outer_views(Node& node) const;
  void expect_running(const char* op) const;
  void check_ready(const Tensors& outputs, const Tensors& gradients) const;
  void add_gradient(int64_t slot, Tensor gradient);
  void call_hooks(int64_t slot, const std::vector<std::weak_ptr<void>>& hooks);
  void complete(int64_t slot);
  Tensors call(Node node, std::vector<int64_t>& inputs);
  void finish();

  RecordingScope::Handle scope_ = RecordingScope::open(RecordingScope::Kind::Record, this);
  // What recorded tensors point to, until backward.
  std::shared_ptr<void> running_ = std::make_shared<TapeState*>(this);
  std::deque<Slot> slots_;
  std::deque<Node> nodes_;
  std::unordered_map<const TensorImpl*, int64_t> leaf_slots_;  // and those of views from before the tape
  std::unordered_map<int64_t, Tensor> views_;                  // those views, by slot
  std::unordered_map<int64_t, std::vector<std::weak_ptr<void>>> hooks_;  // by slot
  std::unordered_map<int64_t, Window> windows_;  // of the views that this tape made, by slot
  std::unordered_map<int64_t, Tensor> kept_;     // the gradients that gradients() will return, by slot
};

// Adds `more` to `total`, in place only if nobody else can see it.
void accumulate(Tensor& total, Tensor more);

}  // namespace ballast::detail
