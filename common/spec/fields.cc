#include "common/spec/fields.h"

#include <cassert>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/printable.h"

namespace octet {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

void AppendNames(const Descriptor& section, const std::string& prefix,
                 std::vector<std::string>& names) {
  for (int i = 0; i < section.field_count(); ++i) {
    const FieldDescriptor& field = *section.field(i);
    names.push_back(prefix + field.name());
    if (field.message_type() != nullptr && !field.is_map()) {
      AppendNames(*field.message_type(), prefix + field.name() + ".", names);
    }
  }
}

// Takes the first part off `name` and finds it in the section.
const FieldDescriptor* TakePart(const Message& section, std::string_view& name) {
  const size_t dot = name.find('.');
  const FieldDescriptor* field =
      section.GetDescriptor()->FindFieldByName(std::string(name.substr(0, dot)));
  assert(field != nullptr);
  name = dot == std::string_view::npos ? std::string_view() : name.substr(dot + 1);
  return field;
}

}  // namespace

bool IsAutomaticNumber(std::string_view name) {
  return name == "data.seq_len" || name == "training.micro_batch_tokens" ||
         name == "resources.ranks" || name == "resources.min_ranks" ||
         name == "objective.balance_weight" ||
         (name.starts_with("sharding.") && name != "sharding.strategy");
}

std::vector<std::string> FieldNames() {
  std::vector<std::string> names;
  AppendNames(*v1::JobSpec::descriptor(), "", names);
  return names;
}

FieldView FindField(const v1::JobSpec& spec, std::string_view name) {
  for (const Message* section = &spec;;) {
    const FieldDescriptor* field = TakePart(*section, name);
    if (name.empty()) return {section, field};
    section = &section->GetReflection()->GetMessage(*section, field);
  }
}

bool IsGiven(const v1::JobSpec& spec, std::string_view name) {
  const auto [section, field] = FindField(spec, name);
  const google::protobuf::Reflection& values = *section->GetReflection();
  if (field->is_repeated()) return values.FieldSize(*section, field) > 0;
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) return values.GetBool(*section, field);
  if (name.ends_with(".every_epochs")) return values.GetDouble(*section, field) != 0;
  return values.HasField(*section, field);
}

void ClearField(v1::JobSpec& spec, std::string_view name) {
  for (Message* section = &spec;;) {
    const FieldDescriptor* field = TakePart(*section, name);
    if (name.empty()) return section->GetReflection()->ClearField(section, field);
    section = section->GetReflection()->MutableMessage(section, field);
  }
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 120;
  const std::string shown = Printable(text.substr(0, kLongest));
  return absl::StrCat("\"", absl::StrReplaceAll(shown, {{"\n", "\\n"}, {"\t", "\\t"}}),
                      text.size() > kLongest ? "...\"" : "\"");
}

}  // namespace octet
