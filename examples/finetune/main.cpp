// Fine-tunes a pretrained ResNet on a folder with one sub-folder for each class.
#include <ballast/ballast.h>

#include "commands.h"
#include "images.h"
#include "model_file.h"

using namespace ballast;

namespace {

constexpr const char* kProgram = "ballast-finetune";

ResNet make_resnet(int64_t depth, int64_t classes) {
  if (depth == 18) return resnet18(classes);
  if (depth == 34) return resnet34(classes);
  if (depth == 50) return resnet50(classes);
  throw Error("expected a ResNet of depth 18, 34 or 50, got " + std::to_string(depth));
}

// The keys tell: only bottlenecks have a third convolution, and ResNet-18 has two blocks in a stage.
int64_t depth_of(const TensorFile& weights) {
  const auto has = [&](const std::string& key) {
    return std::ranges::any_of(weights.tensors,
                               [&](const auto& entry) { return entry.first.ends_with(key); });
  };
  return has("layer1.0.conv3.weight") ? 50 : has("layer1.2.conv1.weight") ? 34 : 18;
}

ImageTransform centred(int64_t size) { return centre_crops(size, size * 8 / 7); }

void train(const TrainFlags& flags, const std::string& weights_path, bool train_bn) {
  const ImageFolder images(flags.data, random_crops(flags.size, 0.35));
  const ImageFolder test(flags.test_folder(), centred(flags.size), {.classes = images.classes()});
  const int64_t classes = std::ssize(images.classes());
  if (classes < 2) throw Error("expected at least two classes in " + flags.data + ", got one");

  manual_seed(flags.seed);
  const TensorFile weights = load_tensors(weights_path);
  const int64_t depth = depth_of(weights);
  ResNet net = make_resnet(depth, classes);
  load(net, weights, {.ignore = {"fc."}});  // the head stays new
  freeze_batch_norm(net, !train_bn);
  std::printf("ResNet-%ld, %ld classes\n", depth, classes);

  const auto loss = [](const Tensor& logits, const Tensor& labels) { return cross_entropy(logits, labels); };
  const auto accuracy = [&](DataLoader& loader) {
    ConfusionMatrix seen(classes, net.fc.weight.device());
    for (const auto& [inputs, labels] : loader) seen.add(net(inputs), labels);
    return seen.accuracy();
  };
  fit(net, {images, test, loss, "accuracy", accuracy, net.fc.parameters()}, flags);

  net.fold_batch_norm();
  std::map<std::string, std::string> settings{{"depth", std::to_string(depth)},
                                              {"size", std::to_string(flags.size)},
                                              {"classes", std::to_string(classes)}};
  for (int64_t c = 0; c < classes; ++c) settings["class." + std::to_string(c)] = images.classes()[c];
  save_model(net, flags.model, kProgram, settings);
}

void predict(const PredictFlags& flags) {
  const Device device = parse_device(flags.device);
  const ModelFile model(flags.model, kProgram);
  ResNet net = make_resnet(model.number("depth", 18, 50), model.number("classes", 2, 1 << 20));
  net.fold_batch_norm();
  model.load(net, device);

  const ImageFiles images(flags.images, centred(model.number("size", 8, kLargestSize)));
  auto path = images.paths().begin();
  std::puts("image,class,probability");
  for (const Batch& batch : ordered_loader(images, device)) {
    const Tensor probabilities = softmax(net(batch.inputs), 1).to(Device::CPU);
    const std::vector best = argmax(probabilities, 1).to_vector<int64_t>();
    for (int64_t i = 0; i < std::ssize(best); ++i) {
      const std::string& name = model.text("class." + std::to_string(best[i]));
      std::printf("%s,%s,%.4f\n", csv_text(*path++).c_str(), csv_text(name).c_str(),
                  probabilities.at({i, best[i]}));
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  TrainFlags training{.size = 224, .epochs = 5, .batch = 64, .lr = 3e-4};
  PredictFlags predicting;
  std::string weights;
  bool train_bn = false;
  return run_program(
      kProgram, "Fine-tunes a pretrained ResNet to classify your images.", argc, argv, [&](CLI::App& app) {
        CLI::App& command =
            add_train_command(app, training, "A folder with one sub-folder of images for each class");
        add_path(command, "--weights", weights,
                 "A ResNet-18, -34 or -50 from torchvision or timm, as safetensors")
            ->required();
        command.add_flag("--train-bn", train_bn, "Normalize by each batch's moments, instead of freezing BN");
        command.callback([&] { train(training, weights, train_bn); });
        add_predict_command(app, predicting, "Print each image's class, as CSV").callback([&] {
          predict(predicting);
        });
      });
}
