// Ballast's side of tools/compare/onnx_export.py. For each case of a group it writes FOLDER/NUMBER.onnx, and
// NUMBER.tensors with the inputs and outputs of a few runs, as "RUN.input.PLACE" and "RUN.output.PLACE".
#define DOCTEST_CONFIG_IMPLEMENT  // the table of op cases includes it
#include <ballast/core/detail/repetition.h>

#include <iostream>

#include "onnx/op_exports.h"
#include "onnx/random_graph.h"

namespace {

// `x` with more entries along an axis. Floating-point values change a little, so that no two are equal.
Tensor grown(Tensor x, int axis, int64_t size) {
  while (x.size(axis) < size) x = concat({x, x}, axis);
  x = slice(x, axis, 0, size);
  return is_floating(x.dtype()) ? x * (1 - rand(x.shape(), x.options()) * 0.2) : x;
}

// The first sizes are the example's. No trace of the export has had the others.
std::vector<Tensors> runs_of(const ExportCase& each, int64_t size_step) {
  const Shape first = each.examples[0].shape();
  const bool free_sizes = each.options.free_sizes || !each.options.dynamic_axes.empty();
  std::vector<Tensors> runs{each.examples};
  for (const int64_t more : {0, 7, 16}) {
    if (more == 0 ? !each.options.free_batch : !free_sizes) continue;
    for (Tensor& x : runs.emplace_back(each.examples)) {
      const Shape own = x.shape();
      if (each.options.free_batch && x.rank() > 0 && own[0] == first[0]) x = grown(x, 0, more == 0 ? 9 : 2);
      const int spatial = first.rank() - 2;
      const bool is_image =
          free_sizes && x.rank() > spatial && std::equal(first.begin() + 2, first.end(), own.end() - spatial);
      for (int back = 1; back <= spatial && more > 0 && is_image; ++back) {
        const int axis = x.rank() - back - (each.options.dynamic_axes.empty() ? 0 : 1);
        x = grown(x, axis, own[axis] + (size_step > 1 ? size_step * (more / 7 + back) : more + back));
      }
    }
  }
  return runs;
}

class CaseWriter {
 public:
  explicit CaseWriter(std::string folder) : folder_(std::move(folder)) {}

  // Image sizes change by multiples of `size_step`.
  void write(ExportCase each, int64_t size_step = 1) {
    const std::string path = folder_ + "/" + std::to_string(count_++);
    TensorFile file{{}, {{"name", each.name}}};
    each.options.metadata = {{"name", each.name}};
    try {
      export_freest(each, path + ".onnx");
      each.module->eval();
      int run = 0;
      for (const Tensors& inputs : runs_of(each, size_step))
        run += add_run(file, *each.module, inputs, run) ? 1 : 0;
      file.metadata["runs"] = std::to_string(run);
      file.metadata["free"] = each.options.free_sizes ? "sizes" : each.options.free_batch ? "batch" : "none";
    } catch (const Error& error) {
      file.metadata["error"] = error.what();
    }
    save_tensors(path + ".tensors", file);
  }

 private:
  static void export_freest(ExportCase& each, const std::string& path) {
    try {
      export_onnx(*each.module, each.examples, path, each.options);
    } catch (const Error&) {
      if (!each.may_stay_fixed || !each.options.free_batch) throw;
      (each.options.free_sizes ? each.options.free_sizes : each.options.free_batch) = false;
      export_freest(each, path);
    }
  }

  // False for sizes that the module does not take.
  static bool add_run(TensorFile& file, Module& module, const Tensors& inputs, int run) {
    Tensors outputs;
    for (const Tensor& x : inputs) outputs.push_back(x.clone());
    const auto random_state = [] { return detail::random_state(Device::CPU).to_vector<int64_t>(); };
    const std::vector<int64_t> before = random_state();
    try {
      outputs = module.call(outputs);
    } catch (const Error&) {
      return false;
    }
    if (random_state() != before) file.metadata["random"] = "yes";
    const auto add = [&](const char* kind, const Tensors& all) {
      for (size_t i = 0; i < all.size(); ++i)
        file.tensors[std::to_string(run) + kind + std::to_string(i)] = all[i];
    };
    add(".input.", inputs);
    add(".output.", outputs);
    return true;
  }

  std::string folder_;
  int count_ = 0;
};

void write_models(CaseWriter& writer) {
  const auto write = [&](const std::string& name, const AnyModule& net, const Shape& shape,
                         int64_t size_step = 1) {
    scramble_state(*net);
    writer.write({name, net, {randn(shape)}, {.free_sizes = true}}, size_step);
  };
  write("the four families", four_families(), {2, 3, 16, 16});
  write("resnet20 with PReLU", resnet20(10, ResNetLayers::PReLU), {1, 3, 32, 32});
  write("resnet20 with InPlaceABN", resnet20(10, ResNetLayers::InPlaceABN), {1, 3, 32, 32});
  writer.write({"resnet20 with external data", resnet20(), {randn({1, 3, 32, 32})}, {.external_data = true}});
  write("UNet", UNet({.widths = {8, 8, 16, 16, 24}}), {1, 3, 64, 48});
  write("UNet for volumes", UNet({.axes = 3, .in_channels = 1, .widths = {2, 4, 4}, .norm = UNetNorm::Batch}),
        {1, 1, 8, 12, 16});
  writer.write({"a ViT at its own size", ImageClassifier("vit_tiny_patch16_224"), {randn({1, 3, 224, 224})}});
  for (const std::string& name : ImageClassifier::names())
    write(name, ImageClassifier(name), {1, 3, 64, 64}, name.starts_with("vit") ? 16 : 1);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw Error("expected ops|half|models|graphs COUNT FOLDER");
  const std::string group = argv[1];
  const uint64_t count = std::stoull(argv[2]);
  CaseWriter writer(argv[3]);
  if (group == "models") write_models(writer);
  for (uint64_t seed = 0; seed < count && group == "graphs"; ++seed) writer.write(random_export_case(seed));
  for (uint64_t draw = 0; draw < count && (group == "ops" || group == "half"); ++draw) {
    for (const OpCase& row : op_cases())
      writer.write(op_exports::export_case_of(row, group == "ops" ? DType::Float32 : DType::Float16, draw));
  }
  if (group == "ops") {
    for (const ExportCase& each : op_exports::further_export_cases()) writer.write(each);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "ballast-compare-onnx: " << error.what() << '\n';
  return 1;
}
