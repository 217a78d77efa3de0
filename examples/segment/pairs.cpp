#include "pairs.h"

#include <filesystem>

using namespace ballast;
namespace fs = std::filesystem;

namespace {

int64_t highest_label(const Image& mask, int64_t ignore) {
  int64_t highest = -1;
  for (const int64_t label : mask.pixels) highest = label == ignore ? highest : std::max(highest, label);
  return highest;
}

std::string size_text(const Image& image) {
  return std::to_string(image.size.width) + "x" + std::to_string(image.size.height);
}

}  // namespace

std::vector<std::pair<std::string, std::string>> pair_paths(const std::string& folder,
                                                            const std::string& masks) {
  std::vector<std::pair<std::string, std::string>> paths;
  std::map<fs::path, std::string> owners;
  for (const std::string& image : find_images(folder)) {
    fs::path name = image == folder ? fs::path(image).filename() : fs::path(image).lexically_relative(folder);
    const auto [owner, fresh] = owners.try_emplace(masks / name.replace_extension(".png"), image);
    if (!fresh)
      throw Error(owner->second + " and " + image + " would share the mask " + owner->first.string());
    paths.emplace_back(image, owner->first);
  }
  if (paths.empty()) throw Error("expected JPEG or PNG files in " + folder + ", found none");
  return paths;
}

Image read_mask(const std::string& path, const Image& image, Labels labels) {
  Image mask = read_image(path, ImageMode::Index);
  if (size_text(mask) != size_text(image))
    throw Error(path + ": expected its image's size, " + size_text(image) + ", got " + size_text(mask));
  if (const int64_t highest = highest_label(mask, labels.ignore); highest >= labels.classes) {
    throw Error(path + ": expected labels below " + std::to_string(labels.classes) + ", or " +
                std::to_string(labels.ignore) + " to ignore, got " + std::to_string(highest));
  }
  return mask;
}

Pairs::Pairs(const std::string& folder, Labels labels, int64_t size, bool augment)
    : paths_(pair_paths(fs::path(folder) / "images", fs::path(folder) / "masks")),
      labels_(labels),
      size_(size),
      augment_(augment) {
  for (const auto& pair : paths_) {
    if (!fs::exists(pair.second))
      throw Error(pair.first + ": expected its mask at " + pair.second + ", found none");
    if (labels.classes > 0) continue;
    labels_.classes = std::max(labels_.classes,
                               highest_label(read_image(pair.second, ImageMode::Index), labels.ignore) + 1);
  }
  if (labels_.classes < 2) {
    throw Error("expected at least two classes in the masks of " + folder + " beside the ignored label " +
                std::to_string(labels.ignore) + "; for masks of 0 and 255, pass --ignore -1");
  }
}

// The image and its mask take the same box and the same flip.
Sample Pairs::get(int64_t index, SampleRandom& random) const {
  Image image = read_image(paths_[index].first);
  Image mask = read_mask(paths_[index].second, image, labels_);
  const Box box = augment_ ? random_box(image.size, random, {.scale = {0.5, 1}}) : Box{0, 0, image.size};
  image = resize(image, box, size_);
  mask = resize(mask, box, size_, Resample::Nearest);
  if (augment_ && random.chance(0.5)) {
    image = flip(image);
    mask = flip(mask);
  }
  return {to_tensor(image, PixelFormat::imagenet()), mask_to_tensor(mask)};
}
