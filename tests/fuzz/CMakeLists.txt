# scripts/fuzz builds the same targets, with main.cc, for libFuzzer.
octet_test(property_test
  SOURCES adapter_configs.cc listings.cc manifests.cc metrics.cc property_test.cc rows.cc
          safetensors.cc spec.cc tables.cc target.cc templates.cc token_files.cc
          tokenizer_configs.cc tokenizers.cc users.cc weight_indices.cc
  DEPS octet_access octet_checkpoint octet_data octet_jinja octet_spec octet_tracking)
