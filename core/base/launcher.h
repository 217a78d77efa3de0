#pragma once

#include <cstdint>
#include <string>

namespace ballast::detail {

// What mpirun, srun or torchrun has told this process through its environment.
struct Launcher {
  bool started = false;          // MPI can be asked for the other ranks
  int64_t size = 0;              // the number of processes, or 0 if that is not known before MPI starts
  std::string evidence{};        // the variable that says so, as NAME=VALUE
  unsigned long local_rank = 0;  // among the ranks on this machine
};

Launcher launcher();

// Throws if the launcher has started more processes than the `joined` ones that have found each other, since
// each would then train a model of its own. `why` goes into the message.
void expect_all_joined(int joined, const std::string& why);

// Warns if the launcher has left this process one core, of at most two `usable` hardware threads, where it
// could have had `share`.
void warn_if_bound(int usable, int share);

}  // namespace ballast::detail
