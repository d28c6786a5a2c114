octet_library(octet_checkpoint
  SOURCES export.cc pretrained.cc safetensors_reader.cc safetensors_writer.cc weight_index.cc
  DEPS octet_dtype octet_json octet_model_description)
