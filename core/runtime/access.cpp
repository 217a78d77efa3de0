#include <ballast/core/base/message.h>
#include <ballast/core/runtime/access.h>
#include <ballast/core/runtime/capture.h>
#include <ballast/core/runtime/deferred.h>
#include <ballast/core/runtime/op_observer.h>
#include <ballast/core/runtime/side_streams.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/core/runtime/trace.h>

namespace ballast::detail {
namespace {

void* address(const Tensor& x, bool writing) {
  if (!x.defined()) return nullptr;
  const TensorImpl& self = impl(x);
  if (observed()) OpObserver::current->accessed(x, writing);
  if (!writing) expect_tensor("Tensor", "this handle", x);
  if (writing && self.storage->stands_for_blob) {
    fail("from_blob", "cannot write to this ", describe(x),
         " tensor: it is a copy of memory that is not dense or not aligned, which the write would not "
         "reach; use copy_to_blob(), or write to a clone()");
  }
  // A deferred result has had its values all along, for those who watch its version.
  if (!settle_before_access(*self.storage, writing) && writing) self.storage->note_write(self.range());
  char* data = self.storage->data();
  if (Capture* capture = Capture::on(x.device())) capture->note_use(self.storage, writing);
  if (x.device() == Device::CUDA) note_stream_use(self.storage, writing);
  if (tracing()) trace_access(x, data + self.offset, writing);
  return data + self.offset;
}

}  // namespace

std::string describe(const Tensor& x) {
  return x.defined() ? text(x.dtype(), " ", x.shape(), " on ", x.device()) : "an undefined tensor";
}

void expect_tensor(std::string_view op, std::string_view role, const Tensor& x) {
  if (observed()) OpObserver::current->checked(op);
  if (tracing() && op != "Tensor") trace_check(op);
  expect(x.defined(), op, "expected a tensor for ", role, ", got an undefined one");
  const TensorImpl& self = impl(x);
  if (self.generation >= self.storage->generation()) return;
  if (const auto writer = self.storage->overwriter(self.range(), self.generation)) {
    fail(op, role, " was overwritten by ", *writer, "; use the result of ", *writer,
         ", or give it a clone()");
  }
}

void expect_elements(const Tensor& x, DType dtype) {
  if (x.defined() && x.dtype() != dtype)
    fail("data", "expected the tensor's element type ", x.dtype(), ", got ", dtype,
         " as the template argument; ask for its own type, or convert it with to()");
}

const void* read_bytes(const Tensor& x) { return address(x, false); }

void* write_bytes(const Tensor& x) { return address(x, true); }

std::string_view bytes_of(const Tensor& x) {
  return {static_cast<const char*>(read_bytes(x)), static_cast<size_t>(x.nbytes())};
}

const void* read_bytes(const Tensor& x, DType dtype) {
  expect_elements(x, dtype);
  return address(x, false);
}

void* write_bytes(const Tensor& x, DType dtype) {
  expect_elements(x, dtype);
  return address(x, true);
}

}  // namespace ballast::detail
