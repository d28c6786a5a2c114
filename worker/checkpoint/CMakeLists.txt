octet_library(octet_checkpoint
  SOURCES checkpoint_folder.cc claim.cc export.cc export_check.cc manifest.cc merge.cc
          model_files.cc mxfp4_tensor.cc peft_adapter.cc peft_config.cc pretrained.cc quantize.cc
          quantized_tensor.cc safetensors_reader.cc safetensors_writer.cc state_file.cc
          stored_checkpoint.cc stored_part.cc weight_index.cc
  DEPS octet_content_hash octet_json octet_kernels octet_models OpenMP::OpenMP_CXX)
set_source_files_properties(merge.cc mxfp4_tensor.cc quantize.cc PROPERTIES COMPILE_OPTIONS -O3)
