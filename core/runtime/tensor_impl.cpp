#include <ballast/core/base/message.h>
#include <ballast/core/runtime/tensor_impl.h>

#include <atomic>

namespace ballast::detail {

TensorImpl& impl(const Tensor& x) {
  expect(x.defined(), "Tensor", "expected a tensor, got an undefined one");
  return *TensorAccess::handle(x);
}

Tensor new_tensor(const Shape& shape, const TensorOptions& options, Storage::Allocation when) {
  return tensor_over(std::make_shared<Storage>(options.device, shape.numel() * size_of(options.dtype), when),
                     0, shape, options);
}

Tensor tensor_over(std::shared_ptr<Storage> storage, int64_t offset, const Shape& shape,
                   const TensorOptions& options) {
  if (!storage) return {};
  auto self = std::make_shared<TensorImpl>();
  self->generation = storage->generation();
  self->storage = std::move(storage);
  self->offset = offset;
  self->shape = shape;
  self->options = options;
  if (shape.rank() < 3) self->options.layout = Layout::ChannelsFirst;
  return TensorAccess::wrap(std::move(self));
}

Tensor alias(const Tensor& x, Shape shape, Layout layout, int64_t offset) {
  const TensorImpl& base = impl(x);
  auto view = std::make_shared<TensorImpl>();
  view->storage = base.storage;
  view->offset = base.offset + offset * size_of(x.dtype());
  view->options = {x.dtype(), x.device(), shape.rank() < 3 ? Layout::ChannelsFirst : layout};
  view->shape = std::move(shape);
  view->generation = base.generation;
  return TensorAccess::wrap(std::move(view));
}

bool sole_owner(const Tensor& x) {
  return TensorAccess::handle(x).use_count() == 1 && !impl(x).storage->shared() &&
         impl(x).storage.use_count() == 1 + std::atomic_ref(impl(x).storage->streams_using).load();
}

bool overlap(const Tensor& a, const Tensor& b) {
  Storage& first = *impl(a).storage;
  Storage& second = *impl(b).storage;
  if (&first == &second) return impl(a).range().overlaps(impl(b).range());
  // Two storages may lie over the same memory of another library.
  if (!(first.shared() || second.shared()) || !first.allocated() || !second.allocated()) return false;
  const auto addresses = [](const Tensor& x) {
    const auto start = reinterpret_cast<intptr_t>(impl(x).storage->data()) + impl(x).offset;
    return Range{start, start + x.nbytes()};
  };
  return addresses(a).overlaps(addresses(b));
}

Tensor overwritten(std::string_view op, const Tensor& x) {
  Storage& storage = *impl(x).storage;
  storage.note_overwrite(impl(x).range(), std::string(op));
  Tensor result = alias(x, x.shape(), x.layout());
  impl(result).generation = storage.generation();
  return result;
}

void rebind(const Tensor& x, const Tensor& data) {
  TensorImpl& self = impl(x);
  const TensorImpl& source = impl(data);
  self.storage->abandoned = true;
  source.storage->abandoned = false;
  if (self.storage->holds_leaf) source.storage->holds_leaf = true;
  if (self.storage->precious) source.storage->precious = true;
  self.storage = source.storage;
  self.offset = source.offset;
  self.options = source.options;
  self.generation = source.generation;
  self.grad = self.base = {};
}

}  // namespace ballast::detail
