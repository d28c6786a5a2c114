octet_library(octet_tensorboard
  SOURCES event_log.cc event_records.cc
  DEPS octet_checkpoint nlohmann_json::nlohmann_json)
