octet_library(octet_engine HOT
  SOURCES activation_memory.cc engine.cc executor.cc initial_weights.cc micro_batch.cc shares.cc
          stage.cc stage_messages.cc stage_runner.cc step_statistics.cc training_state.cc workspace.cc
  DEPS octet_checkpoint octet_data octet_distributed octet_objectives octet_optimizers)
