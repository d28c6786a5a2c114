octet_library(octet_memory
  SOURCES activation_rooms.cc conveyor.cc disk_shelf.cc host_shelf.cc ring.cc saved_activations.cc
  DEPS octet_model Threads::Threads)
