#pragma once

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <string>

namespace octet::testing {

// `message` with the fields that `text` gives in protobuf's text format.
template <typename Message>
Message Parse(const std::string& text, Message message = {}) {
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(text, &message)) << text;
  return message;
}

}  // namespace octet::testing
