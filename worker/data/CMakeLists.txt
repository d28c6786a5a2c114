octet_library(octet_data
  SOURCES cache.cc content_hash.cc held_out.cc ingest.cc packing.cc permutation.cc prepare.cc
          rows.cc sample_writer.cc sources.cc step_plan.cc synthetic.cc text_reader.cc token_file.cc
  DEPS octet_base octet_proto octet_tokenizer nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX
       PkgConfig::xxhash)
