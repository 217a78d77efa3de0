// Ballast's side of weights.py.
#include <ballast/ballast.h>

#include <chrono>
#include <ctime>
#include <fstream>
#include <iostream>

using namespace ballast;

namespace {

// A line of /proc/self/status, in bytes.
int64_t process_bytes(const std::string& name) {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word && word != name;) continue;
  status >> kibibytes;
  return kibibytes * 1024;
}

// Prints the seconds, the CPU's seconds, and the most memory that loading added.
void measure_loading(const std::string& path) {
  const int64_t before = process_bytes("VmRSS:");
  const auto start = std::chrono::steady_clock::now();
  const std::clock_t cpu_start = std::clock();
  const TensorFile file = load_tensors(path);
  std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << ' '
            << static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC << ' '
            << process_bytes("VmHWM:") - before << '\n';
}

// Each line of the standard input names a file of weights, and maybe an entry. It is answered with "ok", once
// the logits of FOLDER/x.npy are in FOLDER/logits.npy, or with the error. The last weights go to
// FOLDER/saved.pth.
void serve_logits(const std::string& name, const std::string& folder) {
  ImageClassifier net(name);
  net.eval();
  const Tensor x = load_tensor(folder + "/x.npy");
  for (std::string line; std::getline(std::cin, line);) {
    for (const auto& entry : net.state()) entry.second.fill_(0);
    const size_t tab = line.find('\t');
    try {
      load(net, line.substr(0, tab), {.entry = tab == std::string::npos ? "" : line.substr(tab + 1)});
      save_tensor(folder + "/logits.npy", net(x));
      std::cout << "ok" << std::endl;
    } catch (const Error& error) {
      std::cout << error.what() << std::endl;
    }
  }
  save(net, folder + "/saved.pth");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 3) throw Error("expected FILE to measure, or MODEL FOLDER");
  argc == 2 ? measure_loading(argv[1]) : serve_logits(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "ballast-compare-weights: " << error.what() << '\n';
  return 1;
}
