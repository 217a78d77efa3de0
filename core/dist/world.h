#pragma once

#include <ballast/core/communicator.h>

#include <memory>

namespace ballast {

/// The processes that mpirun started, or this one alone. MPI carries CPU tensors and NCCL those on a GPU.
/// Ranks that share a GPU go through the host, and a Graph then runs its step eagerly, as on the CPU.
///
/// The first call starts MPI, so every rank must make it. A rank that exits with a status other than 0 ends
/// the job.
std::shared_ptr<Communicator> world();

}  // namespace ballast
