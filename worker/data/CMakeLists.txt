octet_library(octet_content_hash SOURCES content_hash.cc DEPS octet_base PkgConfig::xxhash)

octet_library(octet_data
  SOURCES binary_tokens.cc byte_reader.cc cache.cc corpus.cc csv_reader.cc documents.cc
          held_out.cc ingest.cc json_reader.cc mixture.cc packing.cc parquet_reader.cc
          permutation.cc prepare.cc raw_row.cc row_columns.cc rows.cc sample_writer.cc settings.cc
          sources.cc step_plan.cc synthetic.cc text_reader.cc token_file.cc
  DEPS octet_content_hash octet_chat octet_hub octet_proto octet_tokenizer nlohmann_json::nlohmann_json
       OpenMP::OpenMP_CXX PkgConfig::xxhash PkgConfig::zstd ZLIB::ZLIB ${CMAKE_DL_LIBS})
# It looks at every id of files that may hold billions.
set_source_files_properties(binary_tokens.cc PROPERTIES COMPILE_OPTIONS -O3)

if(TARGET Arrow::parquet)
  add_library(octet_parquet MODULE parquet_plugin.cc)
  target_link_libraries(octet_parquet PRIVATE octet_base Arrow::parquet nlohmann_json::nlohmann_json)
  set_target_properties(octet_parquet PROPERTIES CXX_VISIBILITY_PRESET hidden)
  add_dependencies(octet_data octet_parquet)
endif()
