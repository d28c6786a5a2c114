// prepare_data TOKENIZER THREADS FILE: prepares the file as a job does, and counts its samples.
#include <iostream>

#include "octet/v1/job_spec.pb.h"
#include "worker/data/prepare.h"

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: prepare_data TOKENIZER THREADS FILE\n";
    return 2;
  }
  octet::v1::JobSpec spec;
  spec.mutable_data()->add_train(argv[3]);
  const octet::DataSettings settings{
      .seq_len = 2048, .vocab_size = 1 << 20, .tokenizer = argv[1], .threads = std::stoi(argv[2])};
  const absl::StatusOr<octet::TrainingData> data = octet::PrepareData(spec, settings, {});
  if (!data.ok()) {
    std::cerr << data.status().message() << '\n';
    return 2;
  }
  std::cout << data->train->size() << '\n';
}
