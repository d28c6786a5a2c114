# The libFuzzer programs: a project of its own, so that clang and the sanitizers see only the
# parsers' sources. scripts/fuzz builds it.
cmake_minimum_required(VERSION 3.25)
project(octet_fuzz LANGUAGES C CXX)

get_filename_component(root ../../.. ABSOLUTE)
include(${root}/cmake/Toolchain.cmake)
include(${root}/cmake/Dependencies.cmake)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
                    -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
add_link_options(-fsanitize=fuzzer,address,undefined)
include_directories(${root} ${PROJECT_BINARY_DIR})

# parsers(NAME GLOB...): a library of the checkout's sources that match.
function(parsers name)
  list(TRANSFORM ARGN PREPEND ${root}/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} STATIC ${sources})
endfunction()

parsers(base common/confinement.cc common/files.cc common/printable.cc common/status.cc
        tests/fuzz/target.cc worker/tokenizer/unicode.cc)
target_link_libraries(base PUBLIC absl::flat_hash_map absl::status absl::statusor absl::str_format
                                  absl::strings absl::time PkgConfig::utf8proc)
parsers(adapter_config_parser tests/fuzz/adapter_configs.cc common/json_object.cc
        worker/checkpoint/peft_config.cc worker/models/config_fields.cc
        worker/models/module_names.cc worker/models/quantization.cc)
parsers(listing_parser tests/fuzz/listings.cc worker/hub/dataset_files.cc)
parsers(manifest_parser tests/fuzz/manifests.cc common/json_object.cc common/version.cc
        kernels/device/dtype.cc worker/checkpoint/manifest.cc common/content_hash.cc)
parsers(metrics_parser tests/fuzz/metrics.cc common/json_object.cc
        worker/tracking/metrics_lines.cc worker/tracking/series.cc)
parsers(row_parser tests/fuzz/rows.cc tests/fuzz/tokenizer_configs.cc worker/chat/*.cc
        worker/data/rows/*.cc)
parsers(safetensors_parser tests/fuzz/safetensors.cc common/json_object.cc
        worker/checkpoint/safetensors_reader.cc)
parsers(spec_parser tests/fuzz/spec.cc common/spec/*.cc)
parsers(table_parser tests/fuzz/tables.cc common/content_hash.cc
        worker/data/formats/byte_reader.cc worker/data/formats/csv_reader.cc
        worker/data/formats/json_reader.cc worker/data/formats/raw_row.cc
        worker/data/formats/text_reader.cc)
parsers(template_parser tests/fuzz/templates.cc worker/chat/jinja/*.cc)
parsers(token_file_parser tests/fuzz/token_files.cc common/content_hash.cc
        worker/data/file_watch.cc worker/data/formats/binary_tokens.cc)
parsers(tokenizer_parser tests/fuzz/tokenizers.cc common/json_object.cc worker/tokenizer/*.cc)
parsers(users_parser tests/fuzz/users.cc common/rpc/token.cc server/users_file.cc)
parsers(weight_index_parser tests/fuzz/weight_indices.cc common/json_object.cc
        worker/checkpoint/weight_index.cc)

# messages(LIBRARY NAME...): adds the C++ of each octet/v1/NAME.proto to the library.
function(messages library)
  foreach(name ${ARGN})
    add_custom_command(
      OUTPUT octet/v1/${name}.pb.cc octet/v1/${name}.pb.h
      COMMAND protobuf::protoc -I ${root}/proto --cpp_out ${PROJECT_BINARY_DIR}
              octet/v1/${name}.proto
      DEPENDS ${root}/proto/octet/v1/${name}.proto)
    target_sources(${library} PRIVATE ${PROJECT_BINARY_DIR}/octet/v1/${name}.pb.cc)
  endforeach()
endfunction()

messages(spec_parser job_spec)
messages(users_parser job job_service report task)
target_link_libraries(users_parser PUBLIC spec_parser OpenSSL::Crypto)
target_link_libraries(spec_parser PUBLIC protobuf::libprotobuf yaml-cpp)
target_compile_definitions(manifest_parser PRIVATE OCTET_VERSION="0")
target_link_libraries(listing_parser PUBLIC spdlog::spdlog)
target_link_libraries(manifest_parser PUBLIC PkgConfig::xxhash)
target_link_libraries(row_parser PUBLIC spec_parser template_parser tokenizer_parser)
target_link_libraries(table_parser PUBLIC PkgConfig::xxhash PkgConfig::zstd ZLIB::ZLIB)
target_link_libraries(token_file_parser PUBLIC PkgConfig::xxhash)
target_link_libraries(template_parser PUBLIC base)
target_link_libraries(tokenizer_parser PUBLIC base PkgConfig::pcre2)

function(fuzzer name target parser)
  add_executable(${name} ../main.cc)
  target_compile_definitions(${name} PRIVATE OCTET_FUZZ_TARGET=${target})
  target_link_libraries(${name} PRIVATE ${parser} base)
endfunction()

fuzzer(adapter_configs AdapterConfigs adapter_config_parser)
fuzzer(csv Csv table_parser)
fuzzer(json_rows JsonRows table_parser)
fuzzer(listings Listings listing_parser)
fuzzer(manifest Manifests manifest_parser)
fuzzer(metrics Metrics metrics_parser)
fuzzer(rows Rows row_parser)
fuzzer(safetensors Safetensors safetensors_parser)
fuzzer(spec Spec spec_parser)
fuzzer(templates Templates template_parser)
fuzzer(token_files TokenFiles token_file_parser)
fuzzer(tokenizer Tokenizers tokenizer_parser)
fuzzer(tokenizer_configs TokenizerConfigs row_parser)
fuzzer(turns Turns row_parser)
fuzzer(users Users users_parser)
fuzzer(weight_index WeightIndices weight_index_parser)
