#pragma once

#include <ballast/core/cpu/channel_cut.h>
#include <ballast/core/kernels/pieces.h>

#include <array>
#include <vector>

namespace ballast::detail {

// The tensors of a pass that come in pieces. Each sweep gathers its share of them in the cache.
struct SplitStreams {
  int input = -1;
  const PieceTable* source = nullptr;
  const PieceTable* target = nullptr;
};

// Runs the tasks of a channel op whose wide type is A; see channel_cut.h. It knows the op only by its tensors
// and by the functions of channel_sweeps.h, so it is compiled once for all ops. Sums are formed in A over at
// most kTerms values, which bounds their rounding error, and then added up in float64.
template <class A>
class ChannelPass {
 public:
  // Runs an op. A `second` one, which needs a cut without chunks, follows in each task, while its channels
  // are in the cache.
  void run(ChannelPass* second = nullptr);

 protected:
  static constexpr int kTerms = 128;
  static constexpr int kSideBySide = 16;  // sums along a channel
  static constexpr int kLongestSweep = kTerms * kSideBySide;
  static constexpr int kMostReads = 3, kMostWrites = 2, kMostSums = 3, kMostWords = 8;
  static constexpr int kSlotPitch = ChannelCut::kSlots + 16;

  using Word = std::conditional_t<sizeof(A) == 8, uint64_t, uint32_t>;
  using Totals = std::array<double, kMostSums>;

  struct Streams {
    const void* in[kMostReads];
    void* out[kMostWrites];
    int64_t offset;
  };

  // What an op has. Its tensors may be null.
  struct Form {
    int element_bytes, inputs, sums, lane_words;
    Streams tensors{};
  };

  // A thread's slots. The members of lanes lie apart, so that adjacent slots fill a vector.
  struct Slots {
    alignas(64) Word words[kMostWords][kSlotPitch];
    alignas(64) A sums[kMostSums][kSlotPitch];
    int64_t channel = -1;  // the first of those that they hold
    bool any_rare = false;
  };

  ChannelPass(const ChannelCut& cut, const Form& form, const SplitStreams& split);
  ~ChannelPass() = default;

  // Puts the lanes of `width` channels into slots that are `step` apart, and tells whether any is rare.
  virtual bool open(int64_t channel, int64_t width, int64_t step, Slots& slots) const = 0;
  // Over `count` elements that share the first slot's lane, or have a slot each.
  virtual void sweep_along(const Streams& at, int count, const Slots& slots, Totals& totals) const = 0;
  virtual void sweep_across(const Streams& at, int count, Slots& slots) const = 0;
  virtual void finish(int64_t channel, const Slots& slots, int64_t slot, const Totals& totals) const = 0;

 private:
  struct Worker;

  const ChannelCut& cut_;
  Form form_;
  SplitStreams split_;
  std::vector<Totals> partials_;  // of the chunks
};

}  // namespace ballast::detail
