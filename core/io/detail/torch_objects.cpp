#include <ballast/core/base/strings.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/io/detail/torch_objects.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <unordered_set>

namespace ballast::detail {
namespace {

// The elements of NumPy's arrays, which lie in the pickle itself.
class ArrayBytes : public ByteSource {
 public:
  using ByteSource::ByteSource;

  int64_t size(int64_t part) const override { return std::ssize(parts_.at(part)); }

  // Protocols before 3 have no bytes, and call _codecs.encode(text, "latin1") instead.
  int64_t add(const PickleValue& data) {
    const bool encoded = data.made_by() == "_codecs.encode";
    const PickleValue& value = encoded ? data.argument(0) : data;
    const auto [known, is_new] = numbers_.emplace(&value, std::ssize(parts_));
    if (is_new) parts_.push_back(encoded ? as_latin1(value.text) : value.text);
    return known->second;
  }

 private:
  static std::string as_latin1(const std::string& utf8) {
    std::string bytes;
    for (size_t i = 0; i < utf8.size(); ++i) {
      const auto lead = static_cast<uint8_t>(utf8[i]);
      bytes += static_cast<char>(lead < 0x80 ? lead : lead << 6 | (utf8[++i] & 0x3f));
    }
    return bytes;
  }

  void fetch(int64_t part, int64_t begin, void* to, int64_t count) override {
    std::memcpy(to, parts_.at(part).data() + begin, count);
  }

  std::vector<std::string> parts_;
  std::map<const PickleValue*, int64_t> numbers_;
};

// Tells the tensors among the pickled values, and where they lie.
class TensorFinder {
 public:
  TensorFinder(const StoredFile& file, const TorchOutside& outside)
      : outside_(outside), arrays_(std::make_shared<ArrayBytes>(file.op, file.bytes)) {}

  bool is_array(const StoredTensor& stored) const { return stored.source == arrays_; }

  std::optional<StoredTensor> find(const PickleValue& value, int wrappers = 0) {
    if (value.kind == Kind::Reference && outside_.tensor) {
      if (const StoredTensor* stored = outside_.tensor(value)) return *stored;
    }
    if (value.kind != Kind::Object || wrappers > 4) return std::nullopt;
    // A subclass of Tensor, or one with attributes, wraps the call that makes the plain one.
    const bool subclass = value.made_by().starts_with("torch._tensor._rebuild_from_type");
    const std::string_view maker = subclass ? value.argument(0).text : value.made_by();
    const PickleValue& arguments = subclass ? value.argument(2) : *value.arguments;
    if (maker.starts_with("torch._utils._rebuild_parameter") ||
        maker.starts_with("torch._utils._rebuild_device_tensor") ||
        maker == "torch._utils._rebuild_xla_tensor" || maker == "torch.nn.parameter.Parameter" ||
        maker == "torch.autograd.variable.Variable") {
      return find(
          arguments.items.empty() && value.state != nullptr ? value.state->item(0) : arguments.item(0),
          wrappers + 1);
    }
    StoredTensor stored;
    if (maker.starts_with(kRebuild)) {
      describe_or_note(stored, [&] { describe_tensor(stored, maker.substr(kRebuild.size()), arguments); });
      return stored;
    }
    const bool numpy = maker.starts_with("numpy.");
    if (numpy && maker.ends_with("multiarray._reconstruct") && value.state != nullptr) {
      const PickleValue& state = *value.state;
      return array(state.item(4), state.item(2), state.item(1), state.item(3).integer != 0);
    }
    // NumPy writes a fifth argument for an order that is neither C's nor Fortran's.
    if (numpy && maker.ends_with("numeric._frombuffer")) {
      auto found =
          array(arguments.item(0), arguments.item(1), arguments.item(2), arguments.item(3).text == "F");
      if (found && arguments.item(3).text == "K")
        found->problem = "expected an array in C's or Fortran's order";
      return found;
    }
    return std::nullopt;
  }

 private:
  using Kind = PickleValue::Kind;
  static constexpr std::string_view kRebuild = "torch._utils._rebuild_";

  static int64_t whole_number(const PickleValue& value) {
    expect(value.kind == Kind::Integer, "", "expected whole numbers for its sizes, strides and offset");
    return value.integer;
  }

  static Shape whole_numbers(const PickleValue& value) {
    const PickleValue& list = value.made_by() == "torch.Size" ? value.argument(0) : value;
    expect(list.kind == Kind::List, "", "expected tuples for its sizes and strides");
    expect(list.items.size() <= kMaxRank, "", "expected at most ", kMaxRank, " axes, got ",
           list.items.size());
    Shape numbers;
    for (const PickleValue* item : list.items) numbers.push_back(whole_number(*item));
    return numbers;
  }

  // The arguments are storage, offset, sizes, strides, requires_grad, hooks, in v3 the type, and then flags.
  void describe_tensor(StoredTensor& stored, std::string_view kind, const PickleValue& arguments) const {
    expect(!kind.starts_with("sparse"), "",
           "expected a dense tensor, got a sparse one; call to_dense() on it");
    expect(kind != "qtensor", "", "expected a plain tensor, got a quantized one; call dequantize() on it");
    expect(!kind.starts_with("meta"), "", "it has no values, since it was on the meta device");
    expect(kind == "tensor" || kind == "tensor_v2" || kind == "tensor_v3", "",
           "expected a plain tensor, got one from _rebuild_", kind.substr(0, 100));
    expect(arguments.item(0).made_by() != "torch.storage._load_from_bytes", "",
           "it was saved by pickle.dump(); save it with torch.save()");
    expect(arguments.item(0).kind == Kind::Reference, "", "expected a storage for it");
    const TorchStorage storage = outside_.storage(arguments.item(0));
    const ElementType* type = storage.type;
    if (kind == "tensor_v3") {
      const std::string_view name = std::string_view(arguments.item(6).text).substr(0, 100);
      type = find_element_type(&ElementType::name, name.substr(name.rfind('.') + 1));
      expect(type != nullptr, "", "expected a known type, got ", name);
    }
    expect(arguments.item(kind == "tensor_v3" ? 7 : 6).items.empty(), "",
           "it is a negated or conjugated view; call resolve_neg() and resolve_conj() on it");
    stored.shape = whole_numbers(arguments.item(2));
    stored.strides = whole_numbers(arguments.item(3));
    storage.place(stored, whole_number(arguments.item(1)), *type);
  }

  // An array of strings or objects is no tensor.
  std::optional<StoredTensor> array(const PickleValue& data, const PickleValue& dtype,
                                    const PickleValue& shape, bool fortran_order) {
    StoredTensor stored;
    if (dtype.state == nullptr ||
        !set_numpy_type(stored, dtype.state->item(1).text.substr(0, 1) + dtype.argument(0).text.substr(0, 4)))
      return std::nullopt;
    stored.source = arrays_;
    stored.part = arrays_->add(data);
    describe_or_note(stored, [&] {
      stored.shape = whole_numbers(shape);
      expect_shape("", stored.shape);
      stored.strides = dense_strides(stored.shape, fortran_order);
      stored.expect_within("", arrays_->size(stored.part));
    });
    return stored;
  }

  const TorchOutside& outside_;
  std::shared_ptr<ArrayBytes> arrays_;
};

// Goes through dictionaries, lists and modules, and names each tensor by the way to it. Since a pickle may
// refer to a value many times, the work is counted against a limit in proportion to the pickle.
class TensorWalk {
 public:
  TensorWalk(StoredFile& file, const Pickles& pickles, const TorchOutside& outside)
      : file_(file), finder_(file, outside), allowance_(kStep * (1024 + 4 * std::ssize(pickles.values()))) {
    for (const PickleValue& value : pickles.values()) {
      allowance_ += 4 * (kStep * std::ssize(value.items) + std::ssize(value.text));
      has_storages_ = has_storages_ || value.kind == Kind::Reference;
    }
  }

  void run(const PickleValue& root) {
    const int64_t at_top = visit(root, true);
    if (file_.tensors.empty() && root.kind == Kind::Object && !root.made_by().ends_with(".OrderedDict")) {
      fail(file_.op, "expected tensors, got a pickled ", root.made_by().empty() ? "object" : root.made_by(),
           ", which only Python can rebuild; save its state_dict()");
    }
    // Weights at the top, with a few tensors in a dictionary among them.
    if (at_top > in_entries_) file_.entries.clear();
    std::map<std::string_view, StoredTensor*> seen;
    for (StoredTensor& stored : file_.tensors) {
      const auto [first, is_new] = seen.emplace(stored.key, &stored);
      if (!is_new) first->second->problem = stored.problem = "two tensors have this key";
    }
    if (is_module(root)) return;
    for (const Child& child : children(root)) {
      if (child.key->kind == Kind::Text) note_metadata(child.key->text, *child.value);
    }
  }

 private:
  using Kind = PickleValue::Kind;
  static constexpr int64_t kStep = 64;  // what a value costs, where a character of a key costs 1
  static constexpr size_t kDeepest = 64;
  static constexpr size_t kMostTensors = 1 << 20;

  struct Child {
    const PickleValue* key;  // None for a list's
    const PickleValue* value;
  };
  using Children = std::vector<Child>;

  void spend(size_t amount) {
    allowance_ -= static_cast<int64_t>(amount);
    expect(allowance_ >= 0, file_.op,
           "expected a pickle that unfolds to at most a few times its size, got one that repeats its parts "
           "more");
  }

  // Of a Dict, or of an Object that is filled like one. Python 2 gave an OrderedDict its pairs as an
  // argument.
  Children pairs(const PickleValue& value) {
    Children found;
    if (value.kind != Kind::Dict && value.kind != Kind::Object) return found;
    for (size_t i = 0; i < value.items.size(); i += 2) found.push_back({value.items[i], value.items[i + 1]});
    if (value.made_by() == "collections.OrderedDict") {
      for (const PickleValue* pair : value.argument(0).items)
        found.push_back({&pair->item(0), &pair->item(1)});
    }
    spend(kStep * found.size() / 4);
    return found;
  }

  const PickleValue* field(const PickleValue* dict, std::string_view name) {
    for (const Child& child : dict != nullptr ? pairs(*dict) : Children()) {
      if (child.key->text == name) return child.value;
    }
    return nullptr;
  }

  static bool is_scripted(const PickleValue& value) {
    return value.made_by().starts_with("__torch__.") && value.state != nullptr;
  }

  bool is_module(const PickleValue& value) {
    return is_scripted(value) || field(value.state, "_modules") != nullptr;
  }

  // What state_dict() would list. Before protocol 4, a set is a call with a list.
  Children module_members(const PickleValue& state) {
    std::set<std::string_view> transient;
    if (const PickleValue* names = field(&state, "_non_persistent_buffers_set")) {
      for (const PickleValue* name : (names->kind == Kind::Object ? names->argument(0) : *names).items) {
        spend(kStep + name->text.size());
        transient.insert(name->text);
      }
    }
    Children found;
    for (const char* group : {"_parameters", "_buffers", "_modules"}) {
      const PickleValue* members = field(&state, group);
      for (const Child& child : members != nullptr ? pairs(*members) : Children()) {
        if (!transient.contains(child.key->text)) found.push_back(child);
      }
    }
    return found;
  }

  Children children(const PickleValue& value) {
    if (is_scripted(value)) return pairs(*value.state);
    if (is_module(value)) return module_members(*value.state);
    if (value.kind != Kind::List) return pairs(value);
    Children found;
    for (const PickleValue* item : value.items) found.push_back({&value.item(SIZE_MAX), item});
    return found;
  }

  bool looks_like_a_weight(const StoredTensor& stored) const {
    return stored.problem.empty() && stored.shape.rank() > 0 && stored.type->dtype &&
           is_floating(*stored.type->dtype) && !(has_storages_ && finder_.is_array(stored));
  }

  // Returns how many tensors that look like weights `value` holds under names of its own.
  int64_t visit(const PickleValue& value, bool may_be_weights) {
    spend(kStep);
    if (auto stored = finder_.find(value)) {
      spend(4 * kStep + key_.size());
      expect(file_.tensors.size() < kMostTensors, file_.op, "expected at most ", kMostTensors, " tensors");
      stored->key = path_.empty() ? kOnlyTensorKey : key_;
      file_.tensors.push_back(std::move(*stored));
      last_tensor_ = &value;
      return 0;
    }
    if (value.kind < Kind::List || barren_.contains(&value) ||
        std::count(path_.begin(), path_.end(), &value) > 0)
      return 0;
    expect(path_.size() < kDeepest, file_.op, "expected values nested at most ", kDeepest, " deep");
    const bool module = is_module(value);
    const bool optimizer = field(&value, "param_groups") != nullptr;
    const size_t tensors_before = file_.tensors.size(), entries_before = file_.entries.size();
    const size_t key_length = key_.size();
    const int64_t in_entries_before = in_entries_;
    path_.push_back(&value);
    int64_t weights = 0, place = 0;
    for (const Child& child : children(value)) {
      const bool named = child.key->kind == Kind::Text;
      if (path_.size() > 1) key_ += '.';
      key_ += named ? child.key->text
                    : std::to_string(child.key->kind == Kind::Integer ? child.key->integer : place);
      spend(key_.size() - key_length);
      last_tensor_ = nullptr;
      visit(*child.value, may_be_weights && !optimizer && !module);
      if (named && last_tensor_ == child.value && looks_like_a_weight(file_.tensors.back())) ++weights;
      key_.resize(key_length);
      ++place;
    }
    path_.pop_back();
    const auto found = static_cast<int64_t>(file_.tensors.size() - tensors_before);
    if (found == 0) barren_.insert(&value);
    // Of two such dictionaries, one within the other, the outer one counts, unless most is in the inner ones.
    const bool outweighs = module ? found > 0 : weights > 0 && weights >= in_entries_ - in_entries_before;
    if (may_be_weights && !optimizer && outweighs && !path_.empty()) {
      spend(key_.size());
      file_.entries.resize(entries_before);
      file_.entries.push_back(key_);
      in_entries_ = in_entries_before + found;
    }
    return weights;
  }

  void note_metadata(const std::string& key, const PickleValue& value) {
    constexpr size_t kLongestText = 1 << 16;
    std::string shown;
    if (value.kind == Kind::Text && value.text.size() <= kLongestText) {
      shown = value.text;
    } else if (value.kind == Kind::Bool) {
      shown = value.integer != 0 ? "True" : "False";
    } else if (value.kind == Kind::Integer) {
      shown = std::to_string(value.integer);
    } else if (value.kind == Kind::Real) {
      shown = exact_text(value.real);
    } else {
      return;
    }
    spend(key.size() + shown.size());
    file_.metadata[key] = shown;
  }

  StoredFile& file_;
  TensorFinder finder_;
  int64_t allowance_;
  bool has_storages_ = false;
  std::string key_;
  std::vector<const PickleValue*> path_;
  std::unordered_set<const PickleValue*> barren_;  // known to hold no tensor
  const PickleValue* last_tensor_ = nullptr;
  int64_t in_entries_ = 0;  // how many tensors
};

}  // namespace

TorchStorage TorchStorage::from(int64_t first, const ElementType& element) const {
  expect(first >= 0 && first <= (end - begin) / element.bytes, "",
         "expected an offset within its storage, got ", first);
  return {&element, source, part, begin + first * element.bytes, end, big_endian};
}

void TorchStorage::place(StoredTensor& stored, int64_t first, const ElementType& element) const {
  expect_shape("", stored.shape);
  stored.type = &element;
  stored.source = source;
  stored.part = part;
  stored.begin = from(stored.shape.numel() == 0 ? 0 : first, element).begin;
  stored.big_endian = big_endian;
  stored.expect_within("", end);
}

const ElementType& storage_type(const std::string& op, std::string_view name) {
  name = name.substr(0, 100);
  if (name.ends_with("UntypedStorage")) return element_type(DType::UInt8);
  const ElementType* type = find_element_type(&ElementType::storage, name.substr(name.rfind('.') + 1));
  expect(type != nullptr, op, "expected a known class of storage, got '", name, "'");
  return *type;
}

void list_torch_objects(StoredFile& file, const Pickles& pickles, const PickleValue& root,
                        const TorchOutside& outside) {
  TensorWalk(file, pickles, outside).run(root);
}

}  // namespace ballast::detail
