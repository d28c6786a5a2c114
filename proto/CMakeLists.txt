set(generated ${CMAKE_CURRENT_BINARY_DIR})

# Generates the C++ of octet/v1/NAME.proto for each NAME and appends the files to `sources`.
function(generate_messages sources)
  foreach(name ${ARGN})
    set(proto ${CMAKE_CURRENT_SOURCE_DIR}/octet/v1/${name}.proto)
    set(outputs ${generated}/octet/v1/${name}.pb.cc ${generated}/octet/v1/${name}.pb.h)
    add_custom_command(
      OUTPUT ${outputs}
      COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out ${generated} ${proto}
      DEPENDS ${proto})
    list(APPEND ${sources} ${outputs})
  endforeach()
  set(${sources} ${${sources}} PARENT_SCOPE)
endfunction()

# The messages that a rank needs, free of gRPC.
generate_messages(messages job_spec report task rank)
octet_library(octet_proto SOURCES ${messages} DEPS protobuf::libprotobuf)
target_include_directories(octet_proto SYSTEM PUBLIC ${generated})

find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# The same for the gRPC stubs and service classes of each NAME.
function(generate_services sources)
  foreach(name ${ARGN})
    set(proto ${CMAKE_CURRENT_SOURCE_DIR}/octet/v1/${name}.proto)
    set(outputs ${generated}/octet/v1/${name}.grpc.pb.cc ${generated}/octet/v1/${name}.grpc.pb.h)
    add_custom_command(
      OUTPUT ${outputs}
      COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --grpc_out ${generated}
              --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${proto}
      DEPENDS ${proto})
    list(APPEND ${sources} ${outputs})
  endforeach()
  set(${sources} ${${sources}} PARENT_SCOPE)
endfunction()

# The API and the worker protocol.
generate_messages(api job job_record job_service node_service worker_service)
generate_services(api job_service node_service worker_service)
octet_library(octet_api SOURCES ${api} DEPS octet_proto PkgConfig::grpc)

# Nothing calls this code, so it is an object library: linking it registers the descriptor.
set(health grpc/health/v1/health)
add_custom_command(
  OUTPUT ${generated}/${health}.pb.cc ${generated}/${health}.pb.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out ${generated}
          ${CMAKE_CURRENT_SOURCE_DIR}/${health}.proto
  DEPENDS ${health}.proto)
add_library(octet_health_descriptor OBJECT ${generated}/${health}.pb.cc)
target_link_libraries(octet_health_descriptor PRIVATE octet_proto)
