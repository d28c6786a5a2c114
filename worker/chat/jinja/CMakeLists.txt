octet_library(octet_jinja
  SOURCES expression_parser.cc filters.cc functions.cc interpreter.cc json.cc lexer.cc operators.cc
          parser.cc print.cc template.cc text.cc value.cc
  DEPS octet_base octet_tokenizer absl::time nlohmann_json::nlohmann_json)
