#include "worker/chat/jinja/json.h"

#include <map>
#include <nlohmann/json.hpp>

#include "worker/chat/jinja/limits.h"

namespace octet::jinja {
namespace {

using Json = nlohmann::json;

class Builder final : public nlohmann::json_sax<Json> {
 public:
  Value result() const { return open_.front().items.front(); }

  bool null() override { return Add(Value::None()); }
  bool boolean(bool value) override { return Add(Value::Bool(value)); }
  bool number_integer(int64_t value) override { return Add(Value::Integer(value)); }
  bool number_unsigned(uint64_t value) override {
    return Add(value <= INT64_MAX ? Value::Integer(static_cast<int64_t>(value))
                                  : Value::Float(static_cast<double>(value)));
  }
  bool number_float(double value, const std::string& /*text*/) override {
    return Add(Value::Float(value));
  }
  bool string(std::string& value) override { return Add(Value::String(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }

  bool start_object(size_t /*size*/) override { return Open(); }
  bool start_array(size_t /*size*/) override { return Open(); }
  bool key(std::string& name) override {
    Level& level = open_.back();
    level.next = level.places.try_emplace(name, level.keys.size()).first->second;
    if (level.next == level.keys.size()) level.keys.push_back(Value::String(name));
    return true;
  }
  bool end_object() override {
    return Close(Value::Dict(std::move(open_.back().keys), std::move(open_.back().items)));
  }
  bool end_array() override { return Close(Value::List(std::move(open_.back().items))); }

  bool parse_error(size_t at, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    Fail("not valid JSON at column ", at);
  }

 private:
  struct Level {
    Value::Items keys;
    Value::Items items;
    // Where each key is, so that one that comes again replaces its value.
    std::map<std::string, size_t> places;
    size_t next = 0;
  };

  bool Open() {
    // Half, to leave room for what callers and templates wrap around the value.
    if (open_.size() > kMaxDepth / 2) Fail("the JSON is nested too deeply");
    open_.emplace_back();
    return true;
  }

  bool Close(Value value) {
    open_.pop_back();
    return Add(std::move(value));
  }

  bool Add(Value value) {
    Level& level = open_.back();
    if (level.next == level.items.size()) level.items.emplace_back();
    level.items[level.next++] = std::move(value);
    return true;
  }

  std::vector<Level> open_{1};
};

}  // namespace

absl::StatusOr<Value> ParseJson(std::string_view text) {
  try {
    Builder builder;
    Json::sax_parse(text, &builder);
    return builder.result();
  } catch (const Error& error) {
    return absl::InvalidArgumentError(error.message);
  }
}

}  // namespace octet::jinja
