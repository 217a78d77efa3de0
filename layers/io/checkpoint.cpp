#include <ballast/autograd/compare.h>
#include <ballast/autograd/reduce.h>
#include <ballast/core/backend/convolution.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/repetition.h>
#include <ballast/core/io/detail/formats.h>
#include <ballast/layers/checkpoint.h>
#include <ballast/layers/detail/owners.h>
#include <ballast/layers/detail/restore.h>

#include <zlib.h>

#include <algorithm>
#include <locale>
#include <set>
#include <sstream>

namespace ballast {

using namespace detail;

namespace {

constexpr const char* kCheckpointVersionKey = "ballast.checkpoint";
constexpr const char* kCheckpointVersion = "1";
constexpr const char* kChecksumKey = "ballast.crc32";
constexpr const char* kPlansKey = "ballast.plans";
// A tensor, so that a reader that would take a root for a square refuses the file. It holds its version.
constexpr const char* kRootsKey = ".roots";

// Of the names, shapes and bytes of tensors on the host, in the order of their names, and then of the plans.
std::string checksum(const std::map<std::string, Tensor>& tensors, const std::string& plans,
                     const std::locale& locale = std::locale::classic()) {
  uLong crc = 0;
  const auto add = [&](const void* data, size_t bytes) {
    if (bytes > 0) crc = crc32_z(crc, static_cast<const Bytef*>(data), bytes);
  };
  for (const auto& [name, x] : tensors) {
    std::ostringstream title;
    title.imbue(locale);
    title << name << ' ' << x.dtype() << ' ' << x.shape();
    add(title.view().data(), title.view().size());
    add(read_bytes(x), x.nbytes());
  }
  add(plans.data(), plans.size());
  return std::to_string(crc);
}

// Whether an optimizer keeps a mean square as minus its root; see MeanSquare in core/ops/optimizer.h.
bool holds_roots(const std::map<std::string, Tensor>& tensors) {
  return std::ranges::any_of(tensors, [](const auto& entry) {
    const auto& [key, x] = entry;
    return (key.ends_with(".exp_avg_sq") || key.ends_with(".square_avg")) && any(x < 0).item() != 0;
  });
}

Device main_device(const NamedTensors& state) {
  const bool gpu = std::any_of(state.begin(), state.end(),
                               [](const auto& entry) { return entry.second.device() == Device::CUDA; });
  return gpu ? Device::CUDA : Device::CPU;
}

}  // namespace

Checkpoint& Checkpoint::add_source(const std::string& name, std::function<NamedTensors()> source) {
  expect(!name.empty() && name != "random" && name.find('.') == std::string::npos && !sources_.contains(name),
         "Checkpoint::add", "expected a new name without dots, other than 'random', got '", name, "'");
  sources_.emplace(name, std::move(source));
  return *this;
}

Checkpoint& Checkpoint::add(const std::string& name, const Tensor& x) {
  expect_tensor("Checkpoint::add", name, x);
  return add_source(name, [x] { return NamedTensors{{"value", x}}; });
}

Checkpoint& Checkpoint::add(const std::string& name, int64_t& number) {
  const Tensor holder = zeros({}, {DType::Int64});
  add(name, holder);
  numbers_.emplace_back(&number, holder);
  return *this;
}

NamedTensors Checkpoint::state() const {
  NamedTensors all;
  for (const auto& [name, source] : sources_) {
    std::set<std::string> keys;
    for (const auto& [key, x] : source()) {
      all.emplace_back(text(name, ".", key), x);
      expect(keys.insert(key).second, "Checkpoint", "expected a key of its own for each tensor, got '",
             all.back().first, "' twice");
      expect(x.defined(), "Checkpoint", "expected a tensor for '", all.back().first,
             "', got an undefined one");
    }
  }
  if (main_device(all) == Device::CUDA) all.emplace_back("random.cuda", random_state(Device::CUDA));
  all.emplace_back("random.cpu", random_state(Device::CPU));
  return all;
}

NamedTensors Checkpoint::owners() const {
  NamedTensors all;
  for (const auto& [name, source] : owners_) {
    for (const auto& [place, x] : source()) all.emplace_back(text(name, ".", place), x);
  }
  return all;
}

std::map<std::string, bool*> Checkpoint::flags() const {
  std::map<std::string, bool*> found;
  for (const auto& [name, module] : modules_) {
    for (const auto& [key, flag] : module->named_flags()) {
      expect(found.emplace(text(".", name, ".", key), flag).second, "Checkpoint",
             "expected a key of its own for each flag, got '", name, ".", key, "' twice");
    }
  }
  return found;
}

void Checkpoint::save(const std::string& path) const {
  for (const auto& [number, holder] : numbers_) *holder.mutable_data<int64_t>() = *number;
  const NamedTensors live = state();
  TensorFile file;
  for (const auto& [name, x] : live)
    file.tensors[name] = x.detach().to({x.dtype(), Device::CPU, Layout::ChannelsFirst});
  for (const auto& [key, flag] : flags()) {
    if (*flag) file.tensors[key] = ones({}, {DType::UInt8});
  }
  if (holds_roots(file.tensors)) file.tensors[kRootsKey] = ones({}, {DType::UInt8});
  const std::string plans = backend<ConvolutionBackend>(main_device(live)).plans();
  file.metadata = {{kCheckpointVersionKey, kCheckpointVersion},
                   {kPlansKey, plans},
                   {kChecksumKey, checksum(file.tensors, plans)}};
  note_owners(file, owners(), live);
  write_safetensors(path, as_stored("Checkpoint::save", file));  // whatever the extension
}

void Checkpoint::load(const std::string& path) const {
  const std::string op = text("Checkpoint::load: '", path, "'");
  TensorFile file = load_tensors(path);
  expect(file.metadata.contains(kCheckpointVersionKey), op,
         "expected a checkpoint, got other tensors; load() reads plain weights");
  expect(file.metadata[kCheckpointVersionKey] == kCheckpointVersion, op, "expected checkpoint version ",
         kCheckpointVersion, ", got ", file.metadata[kCheckpointVersionKey], "; it needs a newer Ballast");
  const auto matches = [&](const std::locale& locale) {
    return file.metadata[kChecksumKey] == checksum(file.tensors, file.metadata[kPlansKey], locale);
  };
  // Version 0.1.0 printed the sizes in the program's locale.
  expect(matches(std::locale::classic()) || matches(std::locale()), op,
         "it is damaged: its checksum is wrong");

  if (const auto roots = file.tensors.extract(kRootsKey)) {
    expect(roots.mapped().to_vector() == std::vector{1.0}, op, "expected version 1 of ", kRootsKey, ", got ",
           roots.mapped(), "; it needs a newer Ballast");
  }

  const NamedTensors live = state();
  follow_owners(op, file, owners(), live);
  Restore restore(live, file.tensors);
  // A run may move to the other device, where the same seed and count give the same numbers.
  if (std::erase(restore.missing, "random.cuda") > 0 && file.tensors.contains("random.cpu"))
    restore.matches.emplace_back(random_state(Device::CUDA), file.tensors["random.cpu"]);
  std::erase(restore.unexpected, "random.cuda");
  const auto switches = flags();
  std::erase_if(restore.unexpected, [&](const std::string& key) { return switches.contains(key); });
  for (const auto& [name, x] : live) {
    const auto stored = file.tensors.find(name);
    const bool fixed = name.compare(name.find('.'), 7, ".fixed.") == 0;
    if (fixed && stored != file.tensors.end() && stored->second.to_vector() != x.to_vector())
      restore.mismatched.push_back(text(name, " (expected ", x, ", got ", stored->second, ")"));
  }
  restore.expect_complete(op, "; resume with the settings that it was saved with");
  restore.apply(op);
  for (const auto& [name, x] : live) x.zero_grad();
  for (const auto& [key, flag] : switches) *flag = file.tensors.contains(key);
  for (const auto& [number, holder] : numbers_) *number = *holder.data<int64_t>();
  backend<ConvolutionBackend>(main_device(live)).adopt_plans(file.metadata[kPlansKey]);
}

}  // namespace ballast
