octet_library(octet_tracking
  SOURCES metrics_lines.cc mlflow_client.cc mlflow_reporter.cc mlflow_run.cc series.cc trackers.cc
          wandb_log.cc wandb_records.cc
  DEPS octet_checkpoint octet_content_hash octet_hub octet_json octet_spec octet_wandb_proto
       absl::time ZLIB::ZLIB)
