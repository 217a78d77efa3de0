#include "interrupt.h"

#include <ballast/ballast.h>

#include <atomic>
#include <csignal>

using namespace ballast;

namespace {
std::atomic<bool> asked = false;
}

void catch_interrupts() {
  struct sigaction action {};
  action.sa_handler = [](int) { asked = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

bool interrupted() {
  if (world()->size() == 1) return asked;
  const Tensor votes = full({}, asked ? 1 : 0, {DType::Int64});
  world()->all_reduce(votes);
  return votes.item() > 0;
}
