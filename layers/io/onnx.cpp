// The file of an export. Only this source sees protobuf and ONNX's schema.
#include <ballast/core/base/files.h>
#include <ballast/core/base/message.h>
#include <ballast/core/files.h>
#include <ballast/core/io/detail/utf8.h>
#include <ballast/core/no_grad.h>
#include <ballast/core/runtime/access.h>
#include <ballast/core/version.h>
#include <ballast/layers/io/detail/onnx/convert.h>
#include <ballast/layers/io/detail/onnx/trace.h>

#ifdef BALLAST_WITH_ONNX
#define ONNX_ML  // as the library is built
#include <onnx/onnx_pb.h>

#include <array>
#include <filesystem>

namespace ballast::detail::exporter {
namespace {

constexpr int kOpset = 17;
constexpr int kIrVersion = 8;

// Runtimes fail on other text only when somebody asks for it.
const std::string& in_utf8(const std::string& words) {
  expect(is_utf8(words), kExport, "expected names and metadata in UTF-8, got other bytes");
  return words;
}

void set_entry(onnx::StringStringEntryProto& entry, const std::string& key, const std::string& value) {
  entry.set_key(in_utf8(key));
  entry.set_value(in_utf8(value));
}

void set_port(onnx::ValueInfoProto& info, const Port& port) {
  info.set_name(in_utf8(port.name));
  onnx::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(port.type));
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const auto& size : port.sizes) {
    if (const auto* number = std::get_if<int64_t>(&size)) {
      shape.add_dim()->set_dim_value(*number);
    } else {
      shape.add_dim()->set_dim_param(in_utf8(std::get<std::string>(size)));
    }
  }
}

void set_attribute(onnx::AttributeProto& out, const NodeAttribute& attribute) {
  out.set_name(attribute.name);
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
    out.set_type(onnx::AttributeProto::INT);
    out.set_i(*integer);
  } else if (const auto* real = std::get_if<float>(&attribute.value)) {
    out.set_type(onnx::AttributeProto::FLOAT);
    out.set_f(*real);
  } else if (const auto* word = std::get_if<std::string>(&attribute.value)) {
    out.set_type(onnx::AttributeProto::STRING);
    out.set_s(*word);
  } else {
    out.set_type(onnx::AttributeProto::INTS);
    for (const int64_t number : std::get<Integers>(attribute.value)) out.add_ints(number);
  }
}

// Its initializers have no values yet.
onnx::ModelProto model_of(const OnnxGraph& graph, const OnnxOptions& options) {
  onnx::ModelProto model;
  model.set_ir_version(kIrVersion);
  model.add_opset_import()->set_version(kOpset);
  model.set_producer_name("ballast");
  model.set_producer_version(version());
  for (const auto& [key, value] : options.metadata) set_entry(*model.add_metadata_props(), key, value);
  onnx::GraphProto& out = *model.mutable_graph();
  out.set_name(graph.name);
  for (const Port& port : graph.inputs) set_port(*out.add_input(), port);
  for (const Port& port : graph.outputs) set_port(*out.add_output(), port);
  for (const OnnxNode& each : graph.nodes) {
    onnx::NodeProto& added = *out.add_node();
    added.set_op_type(each.type);
    added.set_name(in_utf8(each.name));
    for (const std::string& wire : each.inputs) added.add_input(wire);
    for (const std::string& wire : each.outputs) added.add_output(wire);
    for (const NodeAttribute& attribute : each.attributes) set_attribute(*added.add_attribute(), attribute);
  }
  for (const auto& [name, x] : graph.initializers) {
    onnx::TensorProto& added = *out.add_initializer();
    added.set_name(in_utf8(name));
    added.set_data_type(static_cast<int>(element_of(x.dtype())));
    for (const int64_t size : x.shape()) added.add_dims(size);
  }
  return model;
}

// The old model goes before its data does, so that no model ever lies beside the data of another.
void replace_data(const std::string& path, const std::vector<std::string_view>& pieces) {
  const std::string draft = path + ".data.part";
  write_pieces(draft, pieces);
  std::error_code error;
  if (std::filesystem::exists(path + ".data", error)) std::filesystem::remove(path, error);
  if (!error) std::filesystem::rename(draft, path + ".data", error);
  if (!error) return;
  const std::string cause = error.message();
  std::filesystem::remove(draft, error);
  fail(kExport, "cannot write '", path, ".data': ", cause);
}

void write_model(const OnnxGraph& graph, const std::string& path, const OnnxOptions& options) {
  constexpr int64_t kSmall = 1024;  // these stay in the model, where shape inference can read them
  constexpr int64_t kPage = 4096;   // a runtime can map data that starts on a page
  static constexpr std::array<char, kPage> kPadding{};
  onnx::ModelProto model = model_of(graph, options);
  auto total = static_cast<int64_t>(model.ByteSizeLong());
  for (const auto& entry : graph.initializers) total += entry.second.nbytes() + 16;
  const bool external = options.external_data || total >= INT32_MAX;

  const NoGrad paused;
  Tensors on_host;
  std::vector<std::string_view> pieces;
  int64_t offset = 0;
  for (onnx::TensorProto& out : *model.mutable_graph()->mutable_initializer()) {
    const Tensor& x = graph.initializers[on_host.size()].second;
    on_host.push_back(x.to({x.dtype(), Device::CPU, Layout::ChannelsFirst}));
    const std::string_view bytes = bytes_of(on_host.back());
    if (!external || x.nbytes() < kSmall) {
      out.set_raw_data(std::string(bytes));
      on_host.back() = {};
      continue;
    }
    const int64_t padding = (kPage - offset % kPage) % kPage;
    pieces.insert(pieces.end(), {std::string_view(kPadding.data(), padding), bytes});
    out.set_data_location(onnx::TensorProto::EXTERNAL);
    set_entry(*out.add_external_data(), "location",
              std::filesystem::path(path).filename().string() + ".data");
    set_entry(*out.add_external_data(), "offset", std::to_string(offset + padding));
    set_entry(*out.add_external_data(), "length", std::to_string(x.nbytes()));
    offset += padding + x.nbytes();
  }
  expect(model.ByteSizeLong() < INT32_MAX, kExport, "expected less than 2 GB besides the weights, got ",
         model.ByteSizeLong(), " bytes");
  const std::string contents = model.SerializeAsString();
  if (!pieces.empty()) replace_data(path, pieces);
  write_file(path, contents);
}

}  // namespace
}  // namespace ballast::detail::exporter
#endif

namespace ballast {

void export_onnx([[maybe_unused]] Module& module, [[maybe_unused]] const Tensors& examples,
                 [[maybe_unused]] const std::string& path, [[maybe_unused]] const OnnxOptions& options) {
#ifdef BALLAST_WITH_ONNX
  check_writable(path);
  detail::exporter::write_model(*detail::exporter::convert_module(module, examples, options), path, options);
#else
  detail::fail(detail::exporter::kExport,
               "this build has no ONNX; install libonnx-dev and libprotobuf-dev, and build Ballast again");
#endif
}

void export_onnx(Module& module, const Tensor& example, const std::string& path, const OnnxOptions& options) {
  export_onnx(module, Tensors{example}, path, options);
}

}  // namespace ballast
