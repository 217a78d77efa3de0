#include <ballast/core/detail/check.h>
#include <ballast/core/io/detail/stored.h>
#include <ballast/core/kernels/geometry.h>
#include <ballast/core/runtime/tensor_impl.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <span>

namespace ballast::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

// Copies a strided view out of a file. A dense stretch goes straight to its place. Any other is cut along its
// widest stride until a piece fits a small window, so the file is read in order and with little memory.
class ViewReader {
 public:
  explicit ViewReader(const StoredTensor& stored) : stored_(stored), element_(stored.type->bytes) {}

  void read(const Shape& target_strides, char* target) {
    std::vector<Axis> axes;
    for (size_t i = 0; i < stored_.shape.size(); ++i) {
      if (stored_.shape[i] > 1)
        axes.push_back({stored_.shape[i], stored_.strides[i] * element_, target_strides[i] * element_});
    }
    std::sort(axes.begin(), axes.end(), [](const Axis& a, const Axis& b) { return a.from > b.from; });
    read_piece(axes, stored_.begin, target);
  }

 private:
  static constexpr int64_t kWindow = 1 << 20;

  struct Axis {
    int64_t size, from, to;  // the strides in the file and in the target, in bytes
  };

  void read_piece(std::vector<Axis> axes, int64_t begin, char* target) {
    std::erase_if(axes, [](const Axis& axis) { return axis.size == 1; });
    int64_t span = element_;
    bool dense = true;
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      dense = dense && axis->from == span && axis->to == span;
      span += (axis->size - 1) * axis->from;
    }
    if (dense) return stored_.source->read(stored_.part, begin, target, span);
    if (span <= kWindow) {
      window_.resize(span);
      stored_.source->read(stored_.part, begin, window_.data(), span);
      std::sort(axes.begin(), axes.end(), [](const Axis& a, const Axis& b) { return a.to > b.to; });
      return scatter(axes, window_.data(), target);
    }
    const Axis widest = axes[0];
    const int64_t half = widest.size / 2;
    axes[0].size = half;
    read_piece(axes, begin, target);
    axes[0].size = widest.size - half;
    read_piece(axes, begin + half * widest.from, target + half * widest.to);
  }

  void scatter(std::span<const Axis> axes, const char* from, char* to) const {
    const Axis axis = axes[0];
    const auto each = [&](const auto& copy) {
      for (int64_t i = 0; i < axis.size; ++i) copy(from + i * axis.from, to + i * axis.to);
    };
    if (axes.size() > 1) return each([&](const char* a, char* b) { scatter(axes.subspan(1), a, b); });
    // A size that the compiler knows makes the copy one instruction.
    if (element_ == 4) return each([](const char* a, char* b) { std::memcpy(b, a, 4); });
    if (element_ == 2) return each([](const char* a, char* b) { std::memcpy(b, a, 2); });
    each([&](const char* a, char* b) { std::memcpy(b, a, element_); });
  }

  const StoredTensor& stored_;
  int64_t element_;
  std::vector<char> window_;
};

// Fills `target` with the elements in their stored type, little-endian.
void read_elements(const StoredTensor& stored, Layout layout, const Tensor& target) {
  if (target.numel() == 0) return;
  char* bytes = static_cast<char*>(write_bytes(target));
  ViewReader(stored).read(strides_of(stored.shape, layout), bytes);
  if (!stored.big_endian) return;
  const int64_t word = stored.type->bytes / (stored.type->name.starts_with("complex") ? 2 : 1);
  for (char *at = bytes, *end = bytes + target.nbytes(); at < end; at += word) std::reverse(at, at + word);
}

Tensor read_requested(const std::string& op, const TensorRequest& request) {
  const StoredTensor& stored = *request.stored;
  const Layout layout = stored.shape.rank() < 3 ? Layout::ChannelsFirst : request.layout;
  if (stored.loaded.defined())
    return stored.loaded.detach().to({request.dtype.value_or(stored.loaded.dtype()), Device::CPU, layout});
  Tensor raw;
  if (request.raw || stored.type->widen != nullptr) {
    raw = empty({stored.shape.numel() * stored.type->bytes}, {DType::UInt8});
    read_elements(stored, layout, raw);
    if (request.raw) return raw;
  }
  const Tensor x = empty(stored.shape, {stored.dtype(op), Device::CPU, layout});
  if (raw.defined()) {
    expect(stored.type->widen(read_bytes(raw), write_bytes(x), x.numel()), op, "tensor '", stored.key,
           "': expected values that ", x.dtype(), " can hold, got larger ones");
  } else {
    read_elements(stored, layout, x);
  }
  return x.to(request.dtype.value_or(x.dtype()));
}

// Sorts requests by their place in the file. Those that compare equal have the same result.
auto request_order(const TensorRequest& request) {
  const StoredTensor& s = *request.stored;
  const void* holder = s.loaded.defined() ? static_cast<const void*>(&impl(s.loaded)) : s.source.get();
  return std::tuple_cat(std::tuple(holder),
                        std::tie(s.part, s.begin, s.type, s.shape, s.strides, s.big_endian, request.dtype,
                                 request.layout, request.raw));
}

}  // namespace

void StoredTensor::expect_sound(const std::string& op) const {
  expect(problem.empty(), op, "tensor '", key, "': ", problem);
}

DType StoredTensor::dtype(const std::string& op) const {
  expect_sound(op);
  expect(type->dtype.has_value(), op, "tensor '", key, "': expected real numbers, got ", type->name);
  return *type->dtype;
}

void StoredTensor::expect_within(const std::string& op, int64_t end) const {
  expect_shape(op, shape);
  expect(strides.size() == shape.size(), op, "expected a stride for each axis of ", shape, ", got ", strides);
  if (shape.numel() == 0) return;
  // Exact wherever it matters, since files end far below 2^53.
  auto last = static_cast<double>(begin) + static_cast<double>(type->bytes);
  for (size_t i = 0; i < shape.size(); ++i) {
    expect(strides[i] >= 0, op, "expected strides of 0 or more, got ", strides);
    last += static_cast<double>((shape[i] - 1) * type->bytes) * static_cast<double>(strides[i]);
  }
  expect(last <= static_cast<double>(end), op, type->name, " ", shape, " with strides ", strides,
         " reaches past the end of its data; the file is cut short or damaged");
}

Shape dense_strides(const Shape& shape, bool fortran_order) {
  Shape strides = shape;
  int64_t stride = 1;
  for (size_t i = 0; i < shape.size(); ++i) {
    const size_t axis = fortran_order ? i : shape.size() - 1 - i;
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

void add_loaded(StoredFile& file, const std::string& key, const Tensor& x) {
  expect_tensor(file.op, text("'", key, "'"), x);
  file.tensors.push_back({.key = key, .type = &element_type(x.dtype()), .shape = x.shape(), .loaded = x});
}

StoredFile as_stored(const std::string& op, const TensorFile& file) {
  StoredFile stored{.op = op, .metadata = file.metadata};
  for (const auto& [key, x] : file.tensors) add_loaded(stored, key, x);
  return stored;
}

Tensors read_tensors(const StoredFile& file, const std::vector<TensorRequest>& requests) {
  for (const TensorRequest& request : requests) {
    request.stored->expect_sound(file.op);
    if (!request.raw) request.stored->dtype(file.op);
  }
  std::vector<size_t> order(requests.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](size_t a, size_t b) { return request_order(requests[a]) < request_order(requests[b]); });
  const auto stored = [&](size_t i) -> const StoredTensor& { return *requests[order[i]].stored; };
  const auto repeats = [&](size_t i) {
    return i > 0 && request_order(requests[order[i]]) == request_order(requests[order[i - 1]]);
  };
  int64_t total = 0;
  for (size_t i = 0; i < order.size(); ++i) {
    if (stored(i).source && !repeats(i)) total += stored(i).shape.numel() * stored(i).type->bytes;
    expect(total <= most_unpacked(file.bytes), file.op, "expected tensors of at most ",
           most_unpacked(file.bytes), " bytes in a file of ", file.bytes, ", got more with '", stored(i).key,
           "' ", stored(i).shape);
  }
  Tensors results(requests.size());
  for (size_t i = 0; i < order.size(); ++i) {
    results[order[i]] = repeats(i) ? results[order[i - 1]] : read_requested(file.op, requests[order[i]]);
    const bool last_of_part = i + 1 == order.size() || stored(i + 1).source != stored(i).source ||
                              stored(i + 1).part != stored(i).part;
    if (stored(i).source && last_of_part) stored(i).source->verify(stored(i).part);
  }
  return results;
}

TensorFile read_all(const StoredFile& file) {
  std::vector<TensorRequest> requests;
  requests.reserve(file.tensors.size());
  for (const StoredTensor& stored : file.tensors) requests.push_back({&stored});
  const Tensors values = read_tensors(file, requests);
  TensorFile contents{{}, file.metadata};
  for (size_t i = 0; i < values.size(); ++i) contents.tensors[file.tensors[i].key] = values[i];
  return contents;
}

std::string_view OutgoingTensor::bytes() const { return bytes_of(memory); }

std::vector<OutgoingTensor> read_for_writing(const StoredFile& file, std::string_view ElementType::*column) {
  std::vector<TensorRequest> requests;
  for (const StoredTensor& stored : file.tensors) {
    stored.expect_sound(file.op);
    TensorRequest& request = requests.emplace_back(TensorRequest{&stored});
    request.raw = !(stored.type->*column).empty();
    if (!request.raw) request.dtype = wide_type(stored.dtype(file.op));  // formats lack no integer type
  }
  const Tensors values = read_tensors(file, requests);
  std::vector<OutgoingTensor> outgoing;
  for (size_t i = 0; i < values.size(); ++i) {
    const StoredTensor& stored = file.tensors[i];
    outgoing.push_back({stored.key, requests[i].raw ? stored.type : &element_type(values[i].dtype()),
                        stored.shape, values[i]});
  }
  return outgoing;
}

}  // namespace ballast::detail
