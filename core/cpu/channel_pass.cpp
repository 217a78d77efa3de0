#include <ballast/core/base/parallel.h>
#include <ballast/core/cpu/channel_pass.h>

#include <algorithm>

namespace ballast::detail {

// One thread's work on one op.
template <class A>
struct ChannelPass<A>::Worker {
  explicit Worker(ChannelPass& its) : pass(its), cut(its.cut_), form(its.form_), split(its.split_) {}

  void run(const ChannelCut::Task& task) { cut.across ? run_across(task) : run_along(task); }

  // After all tasks, for the channels that were cut into chunks.
  void add_up_chunks() {
    const int64_t channels = std::ssize(pass.partials_) / cut.chunks;
    for (int64_t c = 0; c < channels; ++c) {
      Totals& totals = pass.partials_[c];
      for (int64_t chunk = 1; chunk < cut.chunks; ++chunk) {
        for (int k = 0; k < form.sums; ++k) totals[k] += pass.partials_[chunk * channels + c][k];
      }
      pass.open(c, 1, 1, slots);
      pass.finish(c, slots, 0, totals);
    }
  }

 private:
  using Sweep = A[kLongestSweep];  // has room for the elements of any type
  // Stand-ins for null tensors, which keep the loops free of branches.
  static inline Sweep no_input;
  Sweep no_output;
  Sweep gathered[2];

  const char* input(int k, int64_t offset) const {
    return static_cast<const char*>(form.tensors.in[k]) + offset * form.element_bytes;
  }
  char* output(int k, int64_t offset) const {
    return static_cast<char*>(form.tensors.out[k]) + offset * form.element_bytes;
  }

  // The hardware does not foresee a jump to the next row.
  void prefetch(int64_t offset, int64_t count) const {
    if (split.source != nullptr) return;
    const int64_t bytes = count * form.element_bytes;
    for (int k = 0; k < kMostReads; ++k) {
      if (form.tensors.in[k] == nullptr) continue;
      for (int64_t i = 0; i < bytes; i += 64) __builtin_prefetch(input(k, offset) + i, 0, 2);
    }
    for (int k = 0; k < kMostWrites; ++k) {
      if (form.tensors.out[k] == nullptr) continue;
      for (int64_t i = 0; i < bytes; i += 64) __builtin_prefetch(output(k, offset) + i, 1, 2);
    }
  }

  // Calls f with the tensors from `offset` on.
  template <class F>
  void with_streams(int64_t offset, int count, const F& f) {
    const Streams& whole = form.tensors;
    Streams at{{}, {}, offset};
    for (int k = 0; k < kMostReads; ++k)
      at.in[k] = whole.in[k] != nullptr ? static_cast<const void*>(input(k, offset)) : no_input;
    for (int k = 0; k < kMostWrites; ++k)
      at.out[k] = whole.out[k] != nullptr ? static_cast<void*>(output(k, offset)) : no_output;
    if (split.source != nullptr) {
      split.source->gather(gathered[0], whole.in[split.input], offset, count);
      at.in[split.input] = gathered[0];
    }
    if (split.target != nullptr) {
      split.target->gather(gathered[1], whole.out[0], offset, count);
      at.in[form.inputs - 1] = at.out[0] = gathered[1];
    }
    f(at);
    if (split.target != nullptr) split.target->scatter(whole.out[0], at.out[0], offset, count);
  }

  void run_along(const ChannelCut::Task& task) {
    slots.any_rare = pass.open(task.channel, 1, 1, slots);
    const int64_t pitch = cut.channels * cut.inner;
    Totals totals{};
    int64_t row = task.begin == 0 ? 0 : task.begin / cut.inner;
    for (int64_t position = task.begin; position < task.end;) {
      const int64_t within = position - row * cut.inner;
      const auto count = int(std::min<int64_t>({kLongestSweep, task.end - position, cut.inner - within}));
      const int64_t offset = task.offset + row * pitch + within;
      if (within == 0 && position + cut.inner < task.end) prefetch(offset + pitch, lesser(count, 256));
      with_streams(offset, count, [&](const Streams& at) { pass.sweep_along(at, count, slots, totals); });
      position += count;
      row += within + count == cut.inner ? 1 : 0;
    }
    if (form.sums > 0) hand_in(task, 0, totals);
  }

  void run_across(const ChannelCut::Task& task) {
    if (slots.channel != task.channel) {
      slots.channel = task.channel;
      slots.any_rare = pass.open(task.channel, task.width, cut.inner, slots);
      for (int k = 0; k < form.lane_words; ++k) cut.spread(slots.words[k], task.width);
    }
    const int64_t span = task.width * cut.inner;
    const int64_t step = cut.rows_per_sweep;
    const int64_t pitch = cut.channels * cut.inner;
    double totals[kMostSums][ChannelCut::kSlots];
    for (int k = 0; k < form.sums; ++k) std::fill_n(totals[k], task.width, 0.0);
    for (int64_t first = task.begin; first < task.end; first += kTerms * step) {
      const int64_t end = lesser(first + kTerms * step, task.end);
      for (int k = 0; k < form.sums; ++k) std::fill_n(slots.sums[k], step * span, A{0});
      for (int64_t row = first; row < end; row += step) {
        const int64_t offset = task.offset + row * pitch;
        if (span < pitch && row + 1 < task.end) prefetch(offset + pitch, span);
        const auto count = int(lesser(step, end - row) * span);
        with_streams(offset, count, [&](const Streams& at) { pass.sweep_across(at, count, slots); });
      }
      for (int k = 0; k < form.sums; ++k) cut.collect(slots.sums[k], task.width, totals[k]);
    }
    for (int64_t c = 0; c < task.width && form.sums > 0; ++c) {
      Totals own{};
      for (int k = 0; k < form.sums; ++k) own[k] = totals[k][c];
      hand_in(task, c, own);
    }
  }

  void hand_in(const ChannelCut::Task& task, int64_t c, const Totals& totals) {
    if (cut.chunks == 1) return pass.finish(task.channel + c, slots, c * cut.inner, totals);
    pass.partials_[task.chunk * cut.batches * cut.channels + task.channel + c] = totals;
  }

  ChannelPass& pass;
  const ChannelCut& cut;
  const Form form;
  const SplitStreams split;
  Slots slots;
};

template <class A>
ChannelPass<A>::ChannelPass(const ChannelCut& cut, const Form& form, const SplitStreams& split)
    : cut_(cut),
      form_(form),
      split_(split),
      partials_(form.sums > 0 && cut.chunks > 1 ? cut.chunks * cut.batches * cut.channels : 0) {}

template <class A>
void ChannelPass<A>::run(ChannelPass* second) {
  const int64_t elements = cut_.batches * cut_.outer * cut_.channels * cut_.inner;
  in_parallel(cut_.tasks(), elements >= kParallelElements, [&](int64_t first, int64_t last) {
    Worker one(*this);
    Worker two(second != nullptr ? *second : *this);
    for (int64_t index = first; index < last; ++index) {
      const ChannelCut::Task task = cut_.task(index);
      one.run(task);
      if (second != nullptr) two.run(task);
    }
  });
  Worker(*this).add_up_chunks();
}

template class ChannelPass<float>;
template class ChannelPass<double>;

}  // namespace ballast::detail
