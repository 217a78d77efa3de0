#include <ballast/autograd/detail/labels.h>
#include <ballast/autograd/metrics.h>
#include <ballast/autograd/reduce.h>
#include <ballast/core/ops/confusion.h>
#include <ballast/core/runtime/faults.h>

#include <cmath>
#include <numeric>

namespace ballast {

using namespace detail;

ConfusionMatrix::ConfusionMatrix(int64_t classes, Device device, int64_t ignore_index)
    : ignore_index_(ignore_index) {
  expect(classes >= 1, "ConfusionMatrix", "expected 1 or more classes, got ", classes);
  counts_ = zeros({classes, classes}, {DType::Int64, device});
}

void ConfusionMatrix::add(const Tensor& scores, const Tensor& labels) {
  const Tensor targets = checked_labels("ConfusionMatrix", scores, labels);
  expect(scores.size(1) == counts_.size(0) && scores.device() == counts_.device(), "ConfusionMatrix",
         "expected scores for ", counts_.size(0), " classes on ", counts_.device(), ", got ",
         describe(scores));
  // On the CPU a bad label throws here, and must leave the counts as they were.
  const Tensor counts = counts_.device() == Device::CPU ? counts_.clone() : counts_;
  launch(counts.device(),
         CountPairs{counts, targets, argmax(scores, 1).to(Layout::ChannelsFirst), ignore_index_});
  report_host_faults(counts.device());
  if (!counts.is(counts_)) counts_.copy_(counts);
}

double ConfusionMatrix::accuracy() const {
  const std::vector<double> counts = counts_.to_vector();
  double right = 0;
  for (size_t i = 0; i < counts.size(); i += counts_.size(0) + 1) right += counts[i];
  return right / std::accumulate(counts.begin(), counts.end(), 0.0);
}

std::vector<double> ConfusionMatrix::class_accuracies() const {
  const std::vector<double> counts = counts_.to_vector();
  const int64_t classes = counts_.size(0);
  std::vector<double> result;
  for (int64_t label = 0; label < classes; ++label) {
    const auto row = counts.begin() + label * classes;
    result.push_back(row[label] / std::accumulate(row, row + classes, 0.0));
  }
  return result;
}

std::vector<double> ConfusionMatrix::class_ious() const {
  const std::vector<double> counts = counts_.to_vector();
  const int64_t classes = counts_.size(0);
  std::vector<double> result;
  for (int64_t c = 0; c < classes; ++c) {
    double either = -counts[c * classes + c];
    for (int64_t other = 0; other < classes; ++other)
      either += counts[c * classes + other] + counts[other * classes + c];
    result.push_back(counts[c * classes + c] / either);
  }
  return result;
}

double ConfusionMatrix::mean_iou() const {
  std::vector<double> ious = class_ious();
  std::erase_if(ious, [](double iou) { return std::isnan(iou); });
  return std::accumulate(ious.begin(), ious.end(), 0.0) / static_cast<double>(ious.size());
}

}  // namespace ballast
