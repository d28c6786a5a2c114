#include "worker/graph/listing.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace octet {
namespace {

constexpr std::array<const char*, kBatchInputs> kInputNames = {
    "tokens",          "rows_by_token", "token_groups", "positions",   "rows_by_position",
    "position_groups", "token_types",   "rows_by_type", "type_groups", "noise",
    "group_noise",     "inbox",         "outbox",       "target_rows", "target_of_row",
    "target_weights",  "labels"};

// Merged tensors share all that comes before their module's own name.
std::string NameOf(const Parameter& parameter) {
  std::string name = parameter.parts.front().name;
  const size_t last = parameter.is_adapter() ? name.rfind(".lora_") : name.rfind('.');
  const size_t shared = name.rfind('.', last - 1) + 1;
  for (size_t i = 1; i < parameter.parts.size(); ++i)
    absl::StrAppend(&name, "+", parameter.parts[i].name.substr(shared));
  return name;
}

std::string NameOf(const OpList& list, int number, const ParameterTable& parameters) {
  const Symbol& symbol = list.symbols[number];
  if (symbol.is_activation()) return absl::StrCat(symbol.is_gradient ? "d" : "t", number);
  if (symbol.kind == Symbol::Kind::kBatchInput) return kInputNames[symbol.index];
  if (symbol.kind == Symbol::Kind::kTable) return absl::StrCat("table", symbol.index);
  const std::string name = NameOf(parameters.all[symbol.index]);
  return symbol.kind == Symbol::Kind::kParameter ? name : "grad(" + name + ")";
}

std::string LineOf(Node node, const OpList& list, const ParameterTable& parameters) {
  std::vector<std::string> inputs;
  std::vector<std::string> results;
  ForEachOperand(node.op, [&](Tensor& tensor, ops::Access access) {
    const Symbol& symbol = list[tensor];
    std::string name = NameOf(list, tensor.symbol, parameters);
    if (access == ops::Access::kRead) return inputs.push_back(name);
    if (access == ops::Access::kAdd) return results.push_back("+" + name);
    if (symbol.is_activation()) {
      absl::StrAppend(&name, " [", NameOf(*symbol.dtype), " ", symbol.width,
                      symbol.transposed ? " transposed" : "", symbol.saved ? " saved" : "", "]");
    }
    results.push_back(name);
  });
  const std::string name =
      absl::StrCat(node.op.name(), node.phase == Phase::kRecompute ? " again" : "");
  return absl::StrFormat("  %-23s %s -> %s", name, absl::StrJoin(inputs, ", "),
                         absl::StrJoin(results, ", "));
}

std::string HeadingOf(const Node& node, int layers) {
  const std::string part = node.layer < 0         ? "embedding"
                           : node.layer == layers ? "head"
                                                  : absl::StrCat("layer ", node.layer);
  return part + (node.phase == Phase::kForward ? ", forward" : ", backward");
}

}  // namespace

std::vector<std::string> ListProgram(const Program& program, const BufferPlan& buffers,
                                     const ParameterTable& parameters) {
  constexpr std::array kSteps = {"offload", "wait for offload", "prefetch", "wait for prefetch"};
  const OpList& list = program.list;
  std::vector<std::string> lines;
  std::string heading;
  auto step = buffers.offload_steps.begin();
  for (int place = 0; place < std::ssize(list.nodes); ++place) {
    const Node& node = list.nodes[place];
    if (const std::string own = HeadingOf(node, list.layers); own != heading)
      lines.push_back(heading = own);
    for (; step != buffers.offload_steps.end() && step->before == place; ++step) {
      lines.push_back(absl::StrFormat("  %-23s %s", kSteps[static_cast<size_t>(step->kind)],
                                      NameOf(list, step->symbol, parameters)));
    }
    lines.push_back(LineOf(node, list, parameters));
  }
  return lines;
}

}  // namespace octet
