octet_library(octet_mock_hub SOURCES mock_hub.cc DEPS octet_base OpenSSL::Crypto)
octet_test(hub_test
  SOURCES datasets_test.cc hub_settings_test.cc hub_test.cc
  DEPS octet_hub octet_mock_hub)
