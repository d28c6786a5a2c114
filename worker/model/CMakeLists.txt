octet_library(octet_model_description
  SOURCES config.cc config_fields.cc config_rope.cc parameters.cc
  DEPS octet_json)
