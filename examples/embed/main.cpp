// Learns embeddings in which images of one class lie close together, as in face recognition and image search.
#include <ballast/ballast.h>

#include <filesystem>

#include "commands.h"
#include "images.h"
#include "model_file.h"

using namespace ballast;

namespace {

constexpr const char* kProgram = "ballast-embed";
constexpr int64_t kMostDimensions = 4096;

// Maps images to unit vectors.
Sequential make_encoder(int64_t dimensions) {
  Sequential net;
  int64_t channels = 3;
  for (const int64_t width : {32, 64, 128}) {
    for (const int64_t stride : {2, 1}) {
      net.add(Conv2d(channels, width, 3, {.stride = stride, .padding = 1, .bias = false}))
          .add(SpatialBN(width))
          .add(PReLU(width));
      channels = width;
    }
  }
  net.add(GlobalAvgPool()).add(Linear(channels, dimensions)).add(Normalize());
  return net;
}

// The encoder, and one direction for each class, which only the loss needs.
struct Learner : Module {
  Learner(int64_t dimensions, int64_t classes)
      : encoder(make_encoder(dimensions)), centres(dimensions, classes, {.bias = false}) {}

  Tensor forward(const Tensor& images) override { return encoder(images); }
  Tensor cosines(const Tensor& embeddings) const {
    return linear(embeddings.to(DType::Float32), normalize(centres.weight));
  }
  void members(Members& list) override {
    list.module("encoder", encoder);
    list.module("centres", centres);
  }

  Sequential encoder;
  Linear centres;
};

ImageTransform centred(int64_t size) { return centre_crops(size, size); }

// The fraction of the embeddings whose nearest other one has the same label.
double recall_at_1(const Tensor& embeddings, const std::vector<int64_t>& labels) {
  constexpr int64_t kRows = 256;  // of the similarities at a time
  const int64_t count = embeddings.size(0);
  if (count < 2) throw Error("recall needs at least two images to score on, got one");
  const Tensor position = arange(count, {DType::Int64, embeddings.device()});
  int64_t hits = 0;
  for (int64_t first = 0; first < count; first += kRows) {
    const int64_t rows = std::min(kRows, count - first);
    const Tensor itself = eq(position.rows(first, rows).reshape({rows, 1}), position).to(DType::Float32);
    const Tensor similarity = linear(embeddings.rows(first, rows), embeddings) - 4 * itself;
    const std::vector nearest = argmax(similarity, 1).to_vector<int64_t>();
    for (int64_t i = 0; i < rows; ++i) hits += labels[nearest[i]] == labels[first + i] ? 1 : 0;
  }
  return static_cast<double>(hits) / static_cast<double>(count);
}

void train(const TrainFlags& flags, int64_t dimensions, const AngularMarginOptions& margin) {
  const ImageFolder images(flags.data, random_crops(flags.size, 0.7));
  const ImageFolder test(flags.test_folder(), centred(flags.size));  // its classes may be new ones
  if (images.classes().size() < 2)
    throw Error("expected at least two classes in " + flags.data + ", got one");

  manual_seed(flags.seed);
  Learner net(dimensions, std::ssize(images.classes()));
  std::fputs(summary(net.encoder, zeros({1, 3, flags.size, flags.size})).c_str(), stdout);

  const auto loss = [&](const Tensor& embeddings, const Tensor& labels) {
    return angular_margin_loss(net.cosines(embeddings), labels, margin);
  };
  const auto recall = [&](DataLoader& loader) {
    Tensors embeddings;
    Tensors labels;
    for (const Batch& batch : loader) {
      embeddings.push_back(net(batch.inputs));
      labels.push_back(batch.targets);
    }
    return recall_at_1(concat(embeddings, 0), concat(labels, 0).to_vector<int64_t>());
  };
  fit(net, {images, test, loss, "recall at 1", recall}, flags);
  save_model(net.encoder, flags.model, kProgram,
             {{"dimensions", std::to_string(dimensions)}, {"size", std::to_string(flags.size)}});
}

void predict(const PredictFlags& flags) {
  const Device device = parse_device(flags.device);
  const ModelFile model(flags.model, kProgram);
  Sequential encoder = make_encoder(model.number("dimensions", 2, kMostDimensions));
  model.load(encoder, device);

  const ImageFiles images(flags.images, centred(model.number("size", 8, kLargestSize)));
  Tensors batches;
  for (const Batch& batch : ordered_loader(images, device)) batches.push_back(encoder(batch.inputs));
  const Tensor embeddings = concat(batches, 0);

  // Each row is labelled by the folder that its image lies in.
  TensorFile file{{{"embeddings", embeddings}}, {{"embeddings_version", "1"}}};
  std::map<std::filesystem::path, int64_t> folders;
  std::vector<int64_t> labels;
  for (const std::string& path : images.paths()) {
    file.metadata["image." + std::to_string(labels.size())] = path;
    labels.push_back(
        folders.try_emplace(std::filesystem::path(path).parent_path(), std::ssize(folders)).first->second);
  }
  save_tensors(flags.out, file);
  std::printf("wrote %ld embeddings to %s\n", images.size(), flags.out.c_str());
  if (folders.size() > 1)
    std::printf("recall at 1 %.2f%%, with one class a folder\n", 100 * recall_at_1(embeddings, labels));
}

}  // namespace

int main(int argc, char** argv) {
  TrainFlags training{.size = 64, .epochs = 10, .batch = 64, .lr = 3e-3};
  PredictFlags predicting;
  int64_t dimensions = 64;
  AngularMarginOptions margin;
  return run_program(
      kProgram, "Learns embeddings that tell your images' classes apart.", argc, argv, [&](CLI::App& app) {
        CLI::App& learn =
            add_train_command(app, training, "A folder with one sub-folder of images for each class");
        learn.add_option("--dimensions", dimensions, "Of an embedding")->check(between(2, kMostDimensions));
        learn.add_option("--margin", margin.margin, "Added to the angle to an image's own class, in radians");
        learn.add_option("--scale", margin.scale, "Multiplies the cosines");
        learn.callback([&] { train(training, dimensions, margin); });
        CLI::App& embed = add_predict_command(app, predicting, "Write each image's embedding");
        add_path(embed, "out", predicting.out, "The safetensors file to write")->required();
        embed.callback([&] { predict(predicting); });
      });
}
