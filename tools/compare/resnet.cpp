// Ballast's side of resnet.py. FOLDER/input has x and labels, and FOLDER/output gets the results.
#include <ballast/ballast.h>

#include <iostream>

using namespace ballast;

int main(int argc, char** argv) try {
  if (argc != 5) throw Error("expected resnet18|resnet50 WEIGHTS FOLDER DEVICE");
  const std::string folder = argv[3];
  const Device device = parse_device(argv[4]);
  const TensorFile input = load_tensors(folder + "/input");
  const Tensor x = input.tensors.at("x").to(device);
  ResNet net = std::string(argv[1]) == "resnet18" ? resnet18() : resnet50();
  net.to(x.dtype()).to(device);
  load(net, argv[2]);

  TensorFile output;
  net.eval();
  output.tensors["logits"] = net(x);
  net.train();
  {
    Tape tape;
    tape.backward(cross_entropy(net(x), input.tensors.at("labels").to(device)));
  }
  for (const auto& [name, parameter] : net.named_parameters()) output.tensors[name] = parameter.grad();
  save_tensors(folder + "/output", output);
  save(net, folder + "/saved");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "ballast-compare-resnet: " << error.what() << '\n';
  return 1;
}
