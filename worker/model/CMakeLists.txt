octet_library(octet_model_description
  SOURCES parameters.cc
  DEPS octet_base nlohmann_json::nlohmann_json)
