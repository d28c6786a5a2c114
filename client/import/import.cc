#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/commands.h"
#include "client/import/keys.h"
#include "client/import/translation.h"
#include "client/text.h"
#include "common/spec/fields.h"

namespace octet::client {
namespace {

// The lines of `section`, which is empty or ends with a dot, in the order of the spec's fields.
std::string Format(const Translation& spec, const std::string& section, bool json) {
  const std::string indent(2 * (std::ranges::count(section, '.') + json), ' ');
  std::vector<std::string> entries;
  for (const std::string& name : FieldNames()) {
    if (!name.starts_with(section) || name.find('.', section.size()) != std::string::npos) continue;
    const char* quote = json ? "\"" : "";
    const std::string key = absl::StrCat(indent, quote, name.substr(section.size()), quote, ":");
    if (const auto field = spec.fields.find(name); field != spec.fields.end()) {
      entries.push_back(absl::StrCat(key, " ", field->second.value,
                                     json ? "" : "  # " + PlainText(field->second.source)));
    } else if (const std::string inner = Format(spec, name + ".", json); !inner.empty()) {
      entries.push_back(json ? absl::StrCat(key, " {\n", inner, "\n", indent, "}")
                             : absl::StrCat(key, "\n", inner));
    }
  }
  return absl::StrJoin(entries, json ? ",\n" : "\n");
}

}  // namespace

absl::StatusOr<ExitStatus> Import(const Arguments& arguments) {
  std::vector<ForeignKey> keys;
  for (const std::string& file : arguments.files) {
    OCTET_ASSIGN_OR_RETURN(const std::vector<ForeignKey> more, ReadForeignKeys(file));
    keys.insert(keys.end(), more.begin(), more.end());
  }
  OCTET_ASSIGN_OR_RETURN(const Translation spec, Translate(std::move(keys)));
  for (const std::string& remark : spec.remarks) std::cerr << PlainText(remark) + "\n";
  const std::string text = Format(spec, "", arguments.json);
  std::cout << (arguments.json ? "{\n" + text + "\n}\n" : text + "\n");
  return ExitStatus::kDone;
}

}  // namespace octet::client
