#include "run.h"

#include <numeric>

using namespace ballast;

namespace {

// The tensors of the input file. Each is taken once, so that what is left over can be refused.
class Inputs {
 public:
  explicit Inputs(const OpJob& job)
      : job_(job), device_(parse_device(job.device)), file_(load_tensors(job.input)) {
    const Tensor x = peek("x");
    if (!x.defined()) throw Error("expected a tensor 'x' in '" + job.input + "'");
    wide_ = wide_type(x.dtype());
  }

  // A full-size tensor, in the layout and alignment that were asked for.
  Tensor data(const std::string& name) {
    const Tensor x = take(name);
    if (!x.defined()) return {};
    const TensorOptions options{x.dtype(), device_, job_.layout};
    if (!job_.unaligned) return x.to(options);
    if (x.rank() < 3 || job_.layout == Layout::ChannelsFirst) {
      return empty({x.numel() + 1}, options).rows(1, x.numel()).reshape(x.shape()).copy_(x);
    }
    Shape longer = x.shape();  // a channels-last view can start only at a sample
    ++longer[0];
    return empty(longer, options).rows(1, x.size(0)).copy_(x);
  }

  // A parameter or a moment, in the type that goes with x.
  Tensor state(const std::string& name) {
    const Tensor x = take(name);
    return x.defined() ? x.to({is_floating(x.dtype()) ? wide_ : x.dtype(), device_}) : x;
  }

  void expect_all_taken() const {
    if (!file_.tensors.empty())
      throw Error(job_.op + " has no input called '" + file_.tensors.begin()->first + "'");
  }

 private:
  Tensor peek(const std::string& name) const {
    return file_.tensors.contains(name) ? file_.tensors.at(name) : Tensor();
  }

  Tensor take(const std::string& name) {
    Tensor x = peek(name);
    file_.tensors.erase(name);
    return x;
  }

  const OpJob& job_;
  Device device_;
  TensorFile file_;
  DType wide_;
};

Tensors split(const Tensor& x, const std::vector<int64_t>& sizes) {
  if (!x.defined()) return {};
  if (sizes.empty()) return {x};
  const int64_t total = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  if (total != x.size(0))
    throw Error("--parts: expected sizes that add up to " + std::to_string(x.size(0)) + ", got " +
                std::to_string(total));
  Tensors parts;
  int64_t first = 0;
  for (const int64_t size : sizes) parts.push_back(x.rows(std::exchange(first, first + size), size));
  return parts;
}

}  // namespace

void run(const OpJob& job) {
  Inputs inputs(job);
  const bool plain_bn = job.op == "batch_norm";
  const bool any_bn = plain_bn || job.op == "inplace_abn";
  const Tensor x = inputs.data("x");
  const Tensor dy = inputs.data("dy");
  const Tensor side = plain_bn ? inputs.data("side") : Tensor();
  const auto state = [&](const char* name, bool wanted) { return wanted ? inputs.state(name) : Tensor(); };
  const BatchNormTensors tensors{state("weight", job.op != "normalize"), state("bias", any_bn),
                                 state("running_mean", any_bn), state("running_var", any_bn),
                                 state("num_batches_tracked", any_bn)};
  const Tensor slopes = state("slope", any_bn);
  inputs.expect_all_taken();

  const NamedTensors leaves{
      {"dx", x}, {"dside", side}, {"dweight", tensors.weight}, {"dbias", tensors.bias}, {"dslope", slopes}};
  for (const auto& [name, leaf] : leaves) {
    if (leaf.defined() && dy.defined()) leaf.requires_grad_();
  }
  BatchNormOptions norm = job.norm;
  norm.track_running_stats = tensors.running_mean.defined();
  InPlaceABNOptions abn = job.abn;
  abn.slope = job.slope;
  abn.at_zero = job.at_zero;
  abn.norm = norm;

  Tape tape;
  const Tensors parts = split(x, job.parts);
  const Tensors y =
      plain_bn ? batch_norm(parts, tensors, !job.eval, norm,
                            {job.activation, {}, job.slope, slopes, job.at_zero}, split(side, job.parts))
      : any_bn
          ? inplace_abn(parts, tensors, !job.eval, abn, slopes)
          : Tensors{job.op == "prelu" ? prelu(x, tensors.weight, job.at_zero) : normalize(x, job.normalize)};
  if (dy.defined()) tape.backward(y, split(dy, job.parts));

  TensorFile results{{{"y", y.size() == 1 ? y[0] : concat(y)},
                      {"running_mean", tensors.running_mean},
                      {"running_var", tensors.running_var},
                      {"num_batches_tracked", tensors.num_batches_tracked}}};
  for (const auto& [name, leaf] : leaves) results.tensors[name] = leaf.defined() ? leaf.grad() : Tensor();
  std::erase_if(results.tensors, [](const auto& entry) { return !entry.second.defined(); });
  save_tensors(job.output, results);
}
