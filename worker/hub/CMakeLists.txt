octet_library(octet_hub
  SOURCES datasets.cc hub.cc hub_client.cc hub_settings.cc http.cc repo.cc repo_cache.cc
  DEPS octet_base octet_checkpoint CURL::libcurl OpenSSL::Crypto spdlog::spdlog)
