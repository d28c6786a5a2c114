// encode_lines TOKENIZER: for each line of standard input, a JSON string, prints its ids as a line.
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "worker/tokenizer/tokenizer.h"

namespace octet {
namespace {

absl::Status EncodeLines(const char* source) {
  OCTET_ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Load(source));
  for (std::string line; std::getline(std::cin, line);) {
    const std::string text = nlohmann::json::parse(line);
    std::vector<int32_t> ids;
    OCTET_RETURN_IF_ERROR(tokenizer->Encode(text, Tokenizer::Part::kFirst, ids));
    std::cout << absl::StrJoin(ids, " ") << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace octet

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  const absl::Status status = argc == 2
                                  ? octet::EncodeLines(argv[1])
                                  : absl::InvalidArgumentError("usage: encode_lines TOKENIZER");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 2;
}
