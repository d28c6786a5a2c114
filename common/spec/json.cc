#include "common/spec/json.h"

#include <google/protobuf/timestamp.pb.h>
#include <google/protobuf/util/time_util.h>

#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace octet {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Timestamp;
using Json = nlohmann::ordered_json;

Json FromMessage(const Message& message);

// `index` is ignored unless the field is repeated.
Json FromValue(const Message& message, const FieldDescriptor* field, int index) {
  const google::protobuf::Reflection& values = *message.GetReflection();
  const auto get = [&](auto single, auto repeated) -> decltype(auto) {
    return field->is_repeated() ? (values.*repeated)(message, field, index)
                                : (values.*single)(message, field);
  };
  using R = google::protobuf::Reflection;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return get(&R::GetInt32, &R::GetRepeatedInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return get(&R::GetInt64, &R::GetRepeatedInt64);
    case FieldDescriptor::CPPTYPE_UINT32:
      return get(&R::GetUInt32, &R::GetRepeatedUInt32);
    case FieldDescriptor::CPPTYPE_UINT64:
      return get(&R::GetUInt64, &R::GetRepeatedUInt64);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return get(&R::GetFloat, &R::GetRepeatedFloat);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return get(&R::GetDouble, &R::GetRepeatedDouble);
    case FieldDescriptor::CPPTYPE_BOOL:
      return get(&R::GetBool, &R::GetRepeatedBool);
    case FieldDescriptor::CPPTYPE_STRING:
      return get(&R::GetString, &R::GetRepeatedString);
    case FieldDescriptor::CPPTYPE_ENUM:
      return ShortName(*get(&R::GetEnum, &R::GetRepeatedEnum));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      break;
  }
  return FromMessage(field->is_repeated() ? values.GetRepeatedMessage(message, field, index)
                                          : values.GetMessage(message, field));
}

// The keys are sorted here, as protobuf gives them in any order. Numbers then become text.
Json FromMap(const Message& message, const FieldDescriptor* field) {
  std::map<Json, Json> entries;
  for (int index = 0; index < message.GetReflection()->FieldSize(message, field); ++index) {
    const Json entry = FromValue(message, field, index);
    entries[entry.at("key")] = entry.at("value");
  }
  Json object = Json::object();
  for (const auto& [key, value] : entries)
    object[key.is_string() ? key.get<std::string>() : key.dump()] = value;
  return object;
}

Json FromMessage(const Message& message) {
  if (const auto* time = dynamic_cast<const Timestamp*>(&message)) {
    return google::protobuf::util::TimeUtil::ToString(*time);
  }
  const google::protobuf::Reflection& values = *message.GetReflection();
  Json object = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->is_map()) {
      if (values.FieldSize(message, field) > 0) object[field->name()] = FromMap(message, field);
    } else if (field->is_repeated()) {
      Json list = Json::array();
      for (int index = 0; index < values.FieldSize(message, field); ++index) {
        list.push_back(FromValue(message, field, index));
      }
      object[field->name()] = std::move(list);
    } else if (!field->has_presence() || values.HasField(message, field) ||
               message.GetDescriptor()->map_key() != nullptr) {
      object[field->name()] = FromValue(message, field, 0);
    }
  }
  return object;
}

}  // namespace

std::string ShortName(const google::protobuf::EnumValueDescriptor& value) {
  std::string prefix;
  for (const char letter : value.type()->name()) {
    if (absl::ascii_isupper(letter) && !prefix.empty()) prefix += '_';
    prefix += absl::ascii_toupper(letter);
  }
  return std::string(absl::StripPrefix(value.name(), prefix + "_"));
}

std::string ToJson(const Message& message, JsonLayout layout) {
  return FromMessage(message).dump(layout == JsonLayout::kPretty ? 2 : -1, ' ', false,
                                   Json::error_handler_t::replace);
}

}  // namespace octet
