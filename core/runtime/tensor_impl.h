#pragma once

#include <ballast/core/runtime/access.h>
#include <ballast/core/runtime/storage.h>

#include <string_view>

namespace ballast::detail {

// Why a tensor passes no gradient although a user may expect one; see core/detail/lineage.h. Results inherit
// the reasons from NoTape on, and of several the last.
enum class Cut : uint8_t {
  None,
  NeverAsked,  // a module's parameter that nobody gave requires_grad_()
  MovedBase,   // a view of a parameter; it counts only once the parameter has moved to other memory
  NoTape,
  FinishedTape,  // every recorded result; it counts only once its tape has finished
  Gradient,      // from Tape::gradients()
};

struct TensorImpl {
  std::shared_ptr<Storage> storage;
  int64_t offset = 0;  // in bytes
  Shape shape;
  TensorOptions options;
  int64_t generation = 0;  // see Storage::generation()

  bool requires_grad = false;
  bool frozen = false;  // by requires_grad_(false)
  Cut cut = Cut::None;
  Tensor grad;
  std::weak_ptr<void> tape;  // the running tape that recorded this tensor, and its place there
  int64_t slot = -1;
  Tensor base;                              // the parameter that this is a view of
  std::shared_ptr<const std::string> name;  // for Cut::NeverAsked
  std::vector<std::weak_ptr<void>> hooks;   // on the gradient of a leaf

  Range range() const { return {offset, offset + shape.numel() * size_of(options.dtype)}; }
};

struct TensorAccess {
  static const std::shared_ptr<TensorImpl>& handle(const Tensor& x) { return x.impl_; }
  static Tensor wrap(std::shared_ptr<TensorImpl> impl) {
    Tensor x;
    x.impl_ = std::move(impl);
    return x;
  }
};

// Throws if `x` is undefined.
TensorImpl& impl(const Tensor& x);

// A tensor with a storage of its own.
Tensor new_tensor(const Shape& shape, const TensorOptions& options, Storage::Allocation when);
// A handle to the values that `storage` holds now, from `offset` bytes on. Undefined if `storage` is null.
Tensor tensor_over(std::shared_ptr<Storage> storage, int64_t offset, const Shape& shape,
                   const TensorOptions& options);
// A new handle to memory of `x`, from `offset` elements on. No tape knows it.
Tensor alias(const Tensor& x, Shape shape, Layout layout = Layout::ChannelsFirst, int64_t offset = 0);
// Whether nothing but this handle can reach its memory.
bool sole_owner(const Tensor& x);
// Whether `x`, if there is one, lies at a multiple of 16 bytes, as all but some views do.
inline bool starts_a_pack(const Tensor& x) { return !x.defined() || impl(x).offset % 16 == 0; }
// `x`, or a copy if it is such a view.
inline Tensor starting_a_pack(const Tensor& x) { return starts_a_pack(x) ? x : x.detach().clone(); }
bool overlap(const Tensor& a, const Tensor& b);
// Call after `op` has written its result over `x`. Older handles to that memory throw from now on.
Tensor overwritten(std::string_view op, const Tensor& x);
// Makes every copy of the handle `x` refer to the memory and options of `data`, and drops its gradient.
void rebind(const Tensor& x, const Tensor& data);

}  // namespace ballast::detail
