find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

octet_library(octet_rpc
  SOURCES address.cc connection.cc listener.cc token.cc transport.cc
  DEPS octet_base ${GRPC_REFLECTION} OpenSSL::Crypto PkgConfig::grpc)
