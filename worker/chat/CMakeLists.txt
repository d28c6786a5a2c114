add_subdirectory(jinja)
octet_library(octet_chat
  SOURCES chat_encoder.cc chat_template.cc conversation.cc message.cc template_source.cc
  DEPS octet_base octet_jinja octet_printable octet_tokenizer)
