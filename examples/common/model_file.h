#pragma once

#include <ballast/ballast.h>

// An example's model is its weights, with what it takes to build the network again in the file's metadata.

void save_model(ballast::Module& net, const std::string& path, const std::string& program,
                std::map<std::string, std::string> settings);

class ModelFile {
 public:
  // Throws unless `program` wrote it.
  ModelFile(const std::string& path, const std::string& program);

  const std::string& text(const std::string& setting) const;
  int64_t number(const std::string& setting, int64_t least, int64_t most) const;
  // Leaves `net` ready to predict.
  void load(ballast::Module& net, ballast::Device device) const;

 private:
  std::string path_;
  ballast::TensorFile file_;
};
