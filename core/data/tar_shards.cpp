#include <ballast/core/base/message.h>
#include <ballast/core/base/parallel.h>
#include <ballast/core/base/strings.h>
#include <ballast/core/data/detail/shard_paths.h>
#include <ballast/core/data/tar_shards.h>
#include <ballast/core/io/detail/archive.h>
#include <ballast/core/kernels/philox.h>

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <unordered_map>

namespace ballast {

using namespace detail;
namespace fs = std::filesystem;

namespace detail {

constexpr const char* kTarShards = "TarShards";

struct ShardField {
  std::string name;
  int64_t offset = 0, bytes = 0;
  std::string contents{};  // if they are as short as a label, which then costs no read of its own
};
constexpr int64_t kShortField = 15;

struct ShardSample {
  std::string key;
  std::vector<ShardField> fields{};
};

// A sample's files need not be neighbours, since tar takes a folder's files in any order.
std::vector<ShardSample> list_shard(const std::string& path) {
  ArchiveReader archive(kTarShards, path, ArchiveKind::Tar);
  std::vector<ShardSample> samples;
  std::unordered_map<std::string, size_t> places;
  std::unordered_map<std::string, ShardField> files;  // tar stores a file's second name as a link
  while (const auto entry = archive.next()) {
    const fs::path name = fs::path(entry->name).lexically_normal();
    const std::string base = name.filename(), whole = name;
    const size_t dot = base.find('.');
    const bool metadata = whole.starts_with("__") && whole.substr(0, whole.find('/')).ends_with("__");
    if (dot == 0 || dot == std::string::npos || metadata) continue;

    ShardField field{{}, entry->offset, entry->bytes};
    if (!entry->link.empty()) {
      auto target = files.find(fs::path(entry->link).lexically_normal());
      if (target == files.end()) target = files.find((name.parent_path() / entry->link).lexically_normal());
      expect(target != files.end(), kTarShards, "expected the file '", whole, "' in '", path,
             "', got a link to '", entry->link, "'; pack it with tar --dereference");
      field = target->second;
    } else {
      expect(
          entry->offset >= 0, kTarShards, "expected '", path,
          "' to be a plain tar file, whose samples can be read in any order, got a compressed or sparse one; "
          "gunzip it");
      expect(entry->bytes <= INT32_MAX, kTarShards, "expected less than 2 GiB in '", whole, "' of '", path,
             "', got ", entry->bytes, " bytes");
      if (entry->bytes <= kShortField) field.contents.resize(entry->bytes);
      archive.read(field.contents.data(), std::ssize(field.contents));
    }
    field.name = lower_case(base.substr(dot + 1));
    files[whole] = field;

    const auto [place, fresh] =
        places.try_emplace(whole.substr(0, whole.size() - base.size() + dot), samples.size());
    if (fresh) samples.push_back({place->first});
    std::vector<ShardField>& fields = samples[place->second].fields;
    constexpr size_t kMostFields = 4096;
    expect(fields.size() < kMostFields, kTarShards, "expected at most ", kMostFields, " fields of '",
           place->first, "' in '", path, "', got more");
    expect(std::ranges::find(fields, field.name, &ShardField::name) == fields.end(), kTarShards,
           "expected each field of a sample once, got '", whole, "' twice in '", path, "'");
    fields.push_back(std::move(field));
  }
  return samples;
}

class OpenShard {
 public:
  OpenShard(int64_t shard, const std::string& path)
      : number(shard), path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) refuse(std::strerror(errno));
  }
  OpenShard(const OpenShard&) = delete;
  ~OpenShard() { close(descriptor_); }

  std::string read(const ShardField& field) const {
    std::string contents(field.bytes, '\0');
    for (int64_t done = 0; done < field.bytes;) {
      const ssize_t count = pread(descriptor_, &contents[done], field.bytes - done, field.offset + done);
      if (count == 0) refuse("it is cut short");
      if (count < 0 && errno != EINTR) refuse(std::strerror(errno));
      done += std::max<ssize_t>(count, 0);
    }
    return contents;
  }

  const int64_t number;

 private:
  [[noreturn]] void refuse(const char* reason) const {
    fail(kTarShards, "cannot read '", path_, "': ", reason);
  }

  const std::string& path_;
  int descriptor_;
};

// The shards of an epoch in their order, and how many samples come before each.
struct ShardOrder {
  uint64_t seed;
  int64_t epoch;
  std::vector<int64_t> shards{}, before{0};
};

// Among the running totals from 0, the last that is not beyond `place`.
int64_t interval_of(const std::vector<int64_t>& totals, int64_t place) {
  return std::ranges::upper_bound(totals, place) - totals.begin() - 1;
}

}  // namespace detail

struct TarShards::Index {
  std::vector<std::string> paths;
  std::vector<ShardSample> samples;
  std::vector<int64_t> before{0};  // the samples before each shard, and then all

  std::mutex mutex;
  // Opening is what network file systems are slow at, so shard s stays open in place s % size().
  std::vector<std::shared_ptr<OpenShard>> open;
  std::shared_ptr<const ShardOrder> latest;

  const ShardSample& sample(int64_t index) const {
    expect(index >= 0 && index < std::ssize(samples), kTarShards, "expected an index below ", samples.size(),
           ", got ", index);
    return samples[index];
  }

  std::shared_ptr<OpenShard> file(int64_t shard) {
    std::unique_lock lock(mutex);
    std::shared_ptr<OpenShard>& place = open[shard % open.size()];
    if (place && place->number == shard) return place;
    lock.unlock();
    const auto opened = std::make_shared<OpenShard>(shard, paths[shard]);
    lock.lock();
    return place = opened;
  }

  std::shared_ptr<const ShardOrder> order(uint64_t seed, int64_t epoch) {
    const std::lock_guard lock(mutex);
    if (latest && latest->seed == seed && latest->epoch == epoch) return latest;
    ShardOrder made{seed, epoch};
    for (int64_t i = 0; i < std::ssize(paths); ++i) {
      const int64_t shard =
          made.shards.emplace_back(permuted(i, std::ssize(paths), seed, kOrderStream + epoch));
      made.before.push_back(made.before.back() + before[shard + 1] - before[shard]);
    }
    return latest = std::make_shared<ShardOrder>(std::move(made));
  }
};

TarShards::TarShards(const std::string& pattern) : index_(std::make_shared<Index>()) {
  const std::vector<std::string>& paths = index_->paths = shard_paths(pattern);
  std::vector<std::vector<ShardSample>> lists(paths.size());
  in_parallel(std::ssize(paths), true, [&](int64_t first, int64_t last) {
    for (int64_t shard = first; shard < last; ++shard) lists[shard] = list_shard(paths[shard]);
  });
  for (std::vector<ShardSample>& list : lists) {
    std::ranges::move(list, std::back_inserter(index_->samples));
    list = std::vector<ShardSample>();
    index_->before.push_back(size());
  }
  expect(size() > 0, kTarShards, "expected files named KEY.FIELD, such as 0001.jpg, in '", pattern,
         "', got none");
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  index_->open.resize(std::clamp<size_t>(descriptors.rlim_cur / 4, 1, paths.size()));
}

int64_t TarShards::size() const { return std::ssize(index_->samples); }

const std::vector<std::string>& TarShards::paths() const { return index_->paths; }

std::string TarShards::key(int64_t index) const { return index_->sample(index).key; }

int64_t TarShards::shard(int64_t index) const {
  index_->sample(index);
  return interval_of(index_->before, index);
}

std::vector<std::string> TarShards::fields(int64_t index) const {
  std::vector<std::string> names;
  for (const ShardField& field : index_->sample(index).fields) names.push_back(field.name);
  return names;
}

std::string TarShards::read(int64_t index, const std::string& field) const {
  const ShardSample& sample = index_->sample(index);
  const auto found = std::ranges::find(sample.fields, lower_case(field), &ShardField::name);
  const int64_t number = shard(index);
  expect(found != sample.fields.end(), kTarShards, "expected '", sample.key, ".", field, "' in '",
         paths()[number], "', got none");
  return found->bytes <= kShortField ? found->contents : index_->file(number)->read(*found);
}

int64_t TarShards::shuffled_index(int64_t place, uint64_t seed, int64_t epoch, int64_t window) const {
  index_->sample(place);
  expect(window >= 0, kTarShards, "expected a window of 0 or more shards, got ", window);
  const int64_t count = std::ssize(paths());
  if (window == 0 || window >= count) return permuted(place, size(), seed, kOrderStream + epoch);
  const std::shared_ptr<const ShardOrder> order = index_->order(seed, epoch);
  const int64_t first = interval_of(order->before, place) / window * window;
  const int64_t begin = order->before[first], end = order->before[std::min(first + window, count)];
  // Each window has a key of its own, or those of one size would be shuffled alike.
  const uint64_t key = seed + 0x9E3779B97F4A7C15U * static_cast<uint64_t>(first + 1);
  const int64_t moved = begin + permuted(place - begin, end - begin, key, kOrderStream + epoch);
  const int64_t position = interval_of(order->before, moved);
  return index_->before[order->shards[position]] + moved - order->before[position];
}

}  // namespace ballast
