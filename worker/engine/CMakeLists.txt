octet_library(octet_engine
  SOURCES engine.cc initial_weights.cc shares.cc tally.cc
  DEPS octet_checkpoint octet_data octet_memory octet_optimizer octet_sharding)

octet_library(octet_job
  SOURCES bench.cc inputs.cc job.cc output_folder.cc plan.cc trainer.cc
          muster.cc preview.cc step_report.cc
          checkpointer.cc metrics_log.cc resume.cc training_loop.cc
  DEPS octet_cpu octet_cuda_plugin octet_engine octet_hub octet_planner spdlog::spdlog
       octet_tensorboard)

add_executable(octet-rank lifeline.cc main.cc worker_socket.cc)
target_link_libraries(octet-rank PRIVATE octet_job)
