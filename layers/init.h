#pragma once

#include <ballast/core/tensor.h>

// Initial values for weights.
namespace ballast {

/// PyTorch's default: the weight [out, ...] and an optional bias become uniform within 1 / sqrt(fan-in) of 0.
void fan_in_uniform_(const Tensor& weight, const Tensor& bias = {});

/// Makes the first min(K, C) filters of a weight [K, C, R, S] pass their own channel through. The rest are
/// kept.
void identity_filters_(const Tensor& weight);

/// Filters [2 * P, C, size, size] that whiten the P = C * size * size values of a patch of `images` [N, C, H,
/// W]: the eigenvectors of the patches' uncentred second moment, each over sqrt(eigenvalue + eps), and then
/// their negatives. It waits for the device.
Tensor whitening_filters(const Tensor& images, int64_t size, double eps);

}  // namespace ballast
