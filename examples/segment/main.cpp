// Learns to label every pixel of an image. Read network.h for the model, and pairs.cpp for the data set.
#include <ballast/ballast.h>

#include <filesystem>

#include "commands.h"
#include "model_file.h"
#include "network.h"
#include "pairs.h"

using namespace ballast;
namespace fs = std::filesystem;

namespace {

constexpr const char* kProgram = "ballast-segment";

void train(const TrainFlags& flags, Labels wanted) {
  const Pairs pairs(flags.data, wanted, flags.size, true);
  const Labels labels = pairs.labels();
  const Pairs test(flags.test_folder(), labels, flags.size, false);
  std::printf("%ld classes\n", labels.classes);

  manual_seed(flags.seed);
  Segmenter net(labels.classes);
  const auto loss = [&](const Tensor& scores, const Tensor& masks) {
    return cross_entropy(scores, masks, {.ignore_index = labels.ignore});
  };
  const auto mean_iou = [&](DataLoader& loader) {
    ConfusionMatrix seen(labels.classes, parse_device(flags.device), labels.ignore);
    for (const auto& [images, masks] : loader) seen.add(net(images), masks);
    return seen.mean_iou();
  };
  fit(net, {pairs, test, loss, "mean IoU", mean_iou}, flags);
  save_model(net, flags.model, kProgram,
             {{"classes", std::to_string(labels.classes)},
              {"ignore", std::to_string(labels.ignore)},
              {"size", std::to_string(flags.size)}});
}

void predict(const PredictFlags& flags, const std::string& truth) {
  const Device device = parse_device(flags.device);
  const ModelFile model(flags.model, kProgram);
  const Labels labels{model.number("classes", 2, 256), model.number("ignore", -1, 255)};
  const int64_t size = model.number("size", 8, kLargestSize);
  Segmenter net(labels.classes);
  model.load(net, device);

  const auto outputs = pair_paths(flags.images, flags.out);
  const auto masks = truth.empty() ? decltype(outputs)() : pair_paths(flags.images, truth);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const fs::path target = fs::weakly_canonical(outputs[i].second);
    if (target == fs::weakly_canonical(outputs[i].first) ||
        (!truth.empty() && target == fs::weakly_canonical(masks[i].second)))
      throw Error("writing to " + flags.out + " would replace the input " + outputs[i].second);
  }

  // The scores are resized to each image's own size, and scored at that size.
  ConfusionMatrix seen(labels.classes, device, labels.ignore);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Image image = read_image(outputs[i].first);
    const Tensor input = to_tensor(resize(image, size), PixelFormat::imagenet()).reshape({1, 3, size, size});
    const Tensor scores = interpolate(net(input.to(device).to(Layout::ChannelsLast)), image.size);
    const Shape shape{image.size.height, image.size.width};
    if (!truth.empty())
      seen.add(scores, mask_to_tensor(read_mask(masks[i].second, image, labels))
                           .reshape({1, shape[0], shape[1]})
                           .to(device));
    fs::create_directories(fs::path(outputs[i].second).parent_path());
    write_mask_png(outputs[i].second, tensor_to_mask(argmax(scores, 1).reshape(shape)));
  }
  std::printf("wrote %zu masks to %s\n", outputs.size(), flags.out.c_str());
  if (!truth.empty()) std::printf("mean IoU %.2f%%\n", 100 * seen.mean_iou());
}

}  // namespace

int main(int argc, char** argv) {
  TrainFlags training{.size = 128, .epochs = 20, .batch = 16, .lr = 3e-3};
  PredictFlags predicting;
  Labels labels;
  std::string truth;
  return run_program(kProgram, "Learns to label every pixel of your images.", argc, argv, [&](CLI::App& app) {
    CLI::App& learn =
        add_train_command(app, training, "A folder with images/NAME.jpg or .png, and masks/NAME.png");
    learn.add_option("--classes", labels.classes, "0 to take the highest label in the masks, plus one")
        ->check(between(0, 256));
    learn.add_option("--ignore", labels.ignore, "Pixels with this label count for nothing; -1 for none")
        ->check(between(-1, 255));
    learn.callback([&] { train(training, labels); });
    CLI::App& segment = add_predict_command(app, predicting, "Write each image's mask as a palette PNG");
    add_path(segment, "out", predicting.out, "The folder to write to")->required();
    add_path(segment, "--masks", truth, "A folder with the true masks, to report the mean IoU");
    segment.callback([&] { predict(predicting, truth); });
  });
}
