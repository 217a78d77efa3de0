#include <ballast/core/base/log.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/io/detail/formats.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/layers/detail/restore.h>
#include <ballast/layers/detail/weight_keys.h>
#include <ballast/layers/inplace_abn.h>

#include <algorithm>
#include <array>

namespace ballast {

using namespace detail;

namespace {

// Marks, in the metadata, a weight whose sign means nothing.
std::string scale_key(const std::string& weight_key) { return kScaleMark + weight_key; }

bool is_absolute(Module& module) {
  const auto* abn = dynamic_cast<InPlaceABN*>(&module);
  return abn != nullptr && abn->options().scale == Scale::Absolute;
}

void warn_of_scales(Module& root, const std::map<std::string, Tensor>& loaded, const StoredFile& file) {
  const std::string& op = file.op;
  std::array<std::vector<std::string>, 2> conflicts;  // by whether the layer is absolute
  root.for_each_module([&](const std::string& prefix, Module& module) {
    const auto weight = loaded.find(prefix + "weight");
    if (dynamic_cast<BatchNormBase*>(&module) == nullptr || weight == loaded.end()) return;
    if (is_absolute(module) == file.metadata.contains(scale_key(weight->first))) return;
    const std::vector<double> values = weight->second.to_vector();
    if (std::any_of(values.begin(), values.end(), [](double value) { return value < 0; }))
      conflicts.at(is_absolute(module) ? 1 : 0).push_back(weight->first);
  });
  for (const size_t absolute : {0, 1}) {
    if (conflicts[absolute].empty()) continue;
    log_message(LogLevel::Warning,
                text(op, ": ", conflicts[absolute][0], " has negative scales (", conflicts[absolute].size(),
                     " such tensor(s) in all), ",
                     absolute == 1 ? "whose sign InPlaceABN drops; for weights from ordinary batch "
                                     "normalization, set its option scale to Scale::Signed"
                                   : "and was saved from a layer that drops their sign; use InPlaceABN with "
                                     "its option scale at Scale::Absolute"));
  }
}

bool same_values(const Tensor& a, const Tensor& b) { return a.is(b) || bytes_of(a) == bytes_of(b); }

// One of the module's tensors, and a stored one that fits it.
struct Pairing {
  std::string key;
  Tensor live;
  const StoredTensor* stored;
};

// Fills the three lists of `restore`. A tied tensor needs only one of its keys.
std::vector<Pairing> pair_keys(const NamedTensors& live, const Weights& weights, Restore& restore) {
  std::map<std::string_view, const StoredTensor*> stored;
  for (const StoredTensor& x : weights.file.tensors) stored[x.key] = &x;
  std::vector<Pairing> pairs;
  std::set<const TensorImpl*> covered;
  for (const auto& [key, x] : live) {
    const auto entry = stored.extract(key);
    if (entry.empty()) continue;
    covered.insert(&impl(x));
    const StoredTensor* value = entry.mapped();
    if (restore.admits(key, x, value->dtype(weights.file.op), value->shape)) pairs.push_back({key, x, value});
  }
  const auto is_counter = [](std::string_view key) { return key.ends_with("num_batches_tracked"); };
  for (const auto& [key, x] : live) {
    if (covered.insert(&impl(x)).second && !is_counter(key)) restore.missing.push_back(key);
  }
  for (const auto& [key, x] : stored) {
    if (!is_counter(key) && !weights.optional.contains(x->key)) restore.unexpected.push_back(x->key);
  }
  return pairs;
}

LoadResult load_stored(Module& module, const StoredFile& file, const LoadOptions& options) {
  const std::string& op = file.op;
  NamedTensors live = state_with_ties(module);
  const Weights weights = select_weights(file, options, KeyStyle::Ballast, live);
  std::erase_if(live, [&](const auto& entry) { return is_ignored(entry.first, options); });

  Restore restore({}, {});
  const std::vector<Pairing> pairs = pair_keys(live, weights, restore);
  LoadResult result{restore.missing, restore.unexpected, file.metadata};
  if (!options.strict) restore.missing = restore.unexpected = {};
  if (pairs.empty() || !restore.missing.empty()) expect_no_stray_prefix(weights.file, live, options);
  restore.expect_complete(op, "");
  expect(!pairs.empty() || live.empty(), op, "expected some of the module's keys, such as ",
         live.empty() ? "" : live[0].first, ", got none");

  // Each is read in the form that it will have, so that the file's tensors are in memory only once.
  std::vector<TensorRequest> requests;
  requests.reserve(pairs.size());
  for (const Pairing& pair : pairs) requests.push_back({pair.stored, pair.live.dtype(), pair.live.layout()});
  const Tensors values = read_tensors(weights.file, requests);
  std::map<std::string, Tensor> loaded;
  std::map<const TensorImpl*, Tensor> taken;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const auto [first, is_first] = taken.emplace(&impl(pairs[i].live), values[i]);
    if (is_first) {
      restore.matches.emplace_back(pairs[i].live, loaded[pairs[i].key] = values[i]);
    } else if (!same_values(first->second, values[i])) {
      expect(!options.strict, op, "expected equal values for keys that the module ties, got others for ",
             pairs[i].key);
      result.unexpected.push_back(pairs[i].key);
    }
  }
  restore.apply(op);
  warn_of_scales(module, loaded, weights.file);
  return result;
}

}  // namespace

void save(Module& module, const std::string& path, const std::map<std::string, std::string>& metadata) {
  // load_state_dict() wants each key of a tied tensor, and safetensors.torch.load_model() only one.
  const NamedTensors state =
      format_of_name(path) == TensorFormat::Torch ? state_with_ties(module) : module.state();
  StoredFile file{.op = "save", .metadata = metadata};
  std::map<std::string_view, Tensor> seen;
  for (const auto& [key, x] : state) {
    const auto [first, is_new] = seen.emplace(key, x);
    expect(first->second.is(x), "save", "expected a key of its own for each tensor, got one twice");
    if (is_new) add_loaded(file, key, x);
  }
  file.metadata.try_emplace("format", "pt");  // Hugging Face's loaders ask for it
  module.for_each_module([&](const std::string& prefix, Module& child) {
    if (is_absolute(child)) file.metadata[scale_key(prefix + "weight")] = "absolute";
  });
  write_tensors(path, file);
}

LoadResult load(Module& module, const std::string& path, const LoadOptions& options) {
  return load_stored(module, open_tensors("load", path), options);
}

LoadResult load(Module& module, const TensorFile& file, const LoadOptions& options) {
  return load_stored(module, as_stored("load", file), options);
}

TensorFile load_weights(const std::string& path, const LoadOptions& options) {
  return read_all(select_weights(open_tensors("load_weights", path), options, KeyStyle::Ballast).file);
}

}  // namespace ballast
