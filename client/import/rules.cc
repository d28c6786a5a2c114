#include "client/import/rules.h"

#include <fnmatch.h>

#include <array>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/import/rule_tables.h"

namespace octet::client {
namespace {

using enum ImportRule::Action;

constexpr std::string_view kNoFp16 = "gradients are not stored or sent in FP16; the spec uses BF16";
constexpr std::string_view kHostOffload =
    "training state is offloaded to host memory, and not to a disk";
constexpr std::string_view kOffloadPlaces = "cpu=host true=host nvme=!host none=- false=-";
constexpr std::string_view kOwnSchedule = "Octet groups and overlaps its collectives itself";
constexpr std::string_view kStrategies =
    "1=full_shard 2=shard_grad_op 3=no_shard 4=hybrid_shard 5=hybrid_shard_zero2 "
    "full_shard=full_shard shard_grad_op=shard_grad_op no_shard=no_shard hybrid_shard=hybrid_shard "
    "hybrid_shard_zero2=hybrid_shard_zero2 true=full_shard false=shard_grad_op";

constexpr auto kDeepSpeed = std::to_array<ImportRule>({
    {"train_batch_size", kWhole, "batch"},
    {"train_micro_batch_size_per_gpu", kWhole, "rank_batch"},
    {"gradient_accumulation_steps", kWhole, "accumulation"},
    {"gradient_clipping", kReal, "optimizer.max_grad_norm"},
    {"optimizer.type", kOnlyChoice, "deepspeed_optimizer", kOnlyAdamW,
     "adamw=adamw adam=adamw fusedadam=adamw"},
    {"optimizer.params.lr", kReal, "optimizer.learning_rate"},
    {"optimizer.params.betas", kRealPair, "optimizer.beta"},
    {"optimizer.params.eps", kReal, "optimizer.epsilon"},
    {"optimizer.params.weight_decay", kReal, "optimizer.weight_decay"},
    {"optimizer.params.adam_w_mode optimizer.params.bias_correction", kOnlyChoice, "", kOnlyAdamW,
     "true=-"},
    NotNeeded(
        "optimizer.params.torch_adam zero_allow_untested_optimizer zero_force_ds_cpu_optimizer",
        kOnlyAdamW),
    {"scheduler.type", kChoice, "deepspeed_schedule",
     "the schedules are constant, linear, cosine and wsd",
     "warmuplr=constant warmupdecaylr=linear warmupcosinelr=cosine"},
    {"scheduler.params.warmup_max_lr", kReal, "peak_rate"},
    {"scheduler.params.warmup_num_steps", kReal, "warmup"},
    {"scheduler.params.total_num_steps", kWhole, "steps"},
    {"scheduler.params.warmup_type", kChoice, "warmup_shape", "the warm-up is linear",
     "linear=linear log=!linear"},
    {"scheduler.params.cos_min_ratio", kReal, "deepspeed_floor_ratio"},
    NotSupported("scheduler.params.*", "the rate warms up from 0"),
    {"bf16.enabled bfloat16.enabled", kFlag, "bf16"},
    {"fp16.enabled", kFlag, "fp16"},
    {"fp16.loss_scale", kReal, "static_scale"},
    {"fp16.initial_scale_power", kWhole, "scale_power"},
    {"fp16.loss_scale_window", kWhole, "scale_window"},
    {"fp16.hysteresis", kWhole, "scale_hysteresis"},
    {"fp16.min_loss_scale", kReal, "scale_floor"},
    NotSupported("fp16.*", "see precision.loss_scale for what can be set"),
    {"msamp.enabled", kFlag, "msamp"},
    {"msamp.opt_level fp8_config.opt_level fp8_config.optimization_level", kChoice, "msamp_level",
     "the levels are O1, O2 and O3", "o1=o1 o2=o2 o3=o3"},
    NotNeeded("msamp.use_te", kOwnKernels),
    {"communication_data_type", kChoice, "precision.communication", kNoFp16,
     "fp32=fp32 bf16=bf16 bfp16=bf16 fp16=!bf16"},
    {"data_types.grad_accum_dtype", kChoice, "precision.gradients", kNoFp16,
     "fp32=fp32 bf16=bf16 fp16=!bf16"},
    {"zero_optimization.stage zero_stage", kChoice, "sharding.strategy", "ZeRO has stages 0 to 3",
     "0=no_shard 1=shard_optimizer 2=shard_grad_op 3=full_shard"},
    {"offload_optimizer.device offload_optimizer_device cpu_offload", kChoice,
     "memory.offload.optimizer", kHostOffload, kOffloadPlaces},
    {"offload_param.device offload_param_device offload_params cpu_offload_params "
     "fsdp_offload_params",
     kChoice, "memory.offload.weights", kHostOffload, kOffloadPlaces},
    NotNeeded("offload_* aio.* cpu_offload_use_pin_memory",
              "Octet pins and buffers what it offloads itself"),
    NotSupported("zero_quantized_* zero_hpz_partition_size mics_*",
                 "see precision.communication, and hybrid_shard for sharding.strategy"),
    NotNeeded("stage3_gather_16bit_weights_on_model_save zero3_save_16bit_model",
              "the saved model is always whole"),
    NotNeeded("zero_optimization.* zero3_init_flag prescale_gradients gradient_predivide_factor",
              kOwnSchedule),
    {"activation_checkpointing.cpu_checkpointing", kChoice, "memory.offload.activations",
     kHostOffload, kOffloadPlaces},
    NotNeeded("activation_checkpointing.*", "memory.recompute is chosen to fit"),
    NotNeeded("steps_per_print wall_clock_breakdown memory_breakdown dump_state flops_profiler.* "
              "comms_logger.* tensorboard.* csv_monitor.*",
              kMetrics),
});

constexpr auto kAccelerate = std::to_array<ImportRule>({
    {"distributed_type", kChoice, "distribution", "ranks hold data shards, on CUDA or the CPU",
     "no=- deepspeed=- multi_gpu=no_shard multi_cpu=no_shard fsdp=full_shard"},
    {"num_processes", kWhole, "resources.ranks"},
    {"use_cpu no_cuda", kChoice, "resources.device", kFlagOnly, "true=cpu false=-"},
    {"mixed_precision", kChoice, "mixed_precision",
     "a GPU computes in BF16, FP16 or FP8; the spec uses `auto` for FP32",
     "bf16=bf16 fp8=fp8 fp16=fp16"},
    {"fp8_config.backend", kChoice, "fp8_backend", "the spec keeps Octet's own recipe",
     "te=te ao=ao msamp=msamp ms-amp=msamp"},
    {"fp8_config.fp8_format", kChoice, "precision.fp8.format", "the formats are hybrid and e4m3",
     "hybrid=hybrid e4m3=e4m3"},
    {"fp8_config.amax_history_len fp8_config.amax_history_length", kWhole,
     "precision.fp8.amax_history"},
    {"fp8_config.margin", kWhole, "precision.fp8.margin"},
    {"fp8_config.interval", kChoice, "", "scales advance at each step", "1=-"},
    {"fp8_config.amax_compute_algo*", kChoice, "", "scales follow the history's maximum", "max=-"},
    NotSupported("fp8_config.override_linear_precision",
                 "forward and backward GEMMs are all in FP8"),
    NotNeeded("fp8_config.use_autocast_during_eval", "evaluation computes as training does"),
    {"fsdp_sharding_strategy fsdp_config.sharding_strategy fsdp_reshard_after_forward "
     "fsdp_config.reshard_after_forward",
     kChoice, "sharding.strategy", "see sharding.strategy for the choices", kStrategies},
    {"fsdp_activation_checkpointing fsdp_config.activation_checkpointing", kChoice,
     "memory.recompute", kFlagOnly, "true=full false=-"},
    NotNeeded("fsdp_state_dict_type fsdp_config.state_dict_type",
              "the saved model is always whole"),
    NotNeeded("fsdp_config.* fsdp_*", "Octet loads, shards and prefetches layer by layer itself"),
    NotNeeded("deepspeed deepspeed_config_file fsdp_config",
              "this file is read only if it is given to `octet import` too"),
    NotNeeded("compute_environment num_machines machine_rank main_process_* main_training_function "
              "rdzv_backend same_network gpu_ids enable_cpu_affinity deepspeed_multinode_launcher "
              "deepspeed_hostfile debug",
              "the coordinator places and starts the ranks"),
    NotNeeded("tpu_* downcast_bf16 ipex_config.*", "it is for other hardware"),
    NotNeeded("dynamo_*", kOwnKernels),
    NotSupported("megatron_lm_config.* parallelism_config.*",
                 "the spec splits only the data; see sharding.tensor, sharding.pipeline and "
                 "sharding.context"),
});

constexpr auto kTrackers = std::to_array<ImportRule>({
    {"use_wandb wandb.enabled", kFlag, "wandb"},
    {"wandb_project wandb.project", kText, "wandb_project"},
    {"wandb_mode", kChoice, "wandb_disabled", "the run is written for `wandb sync`",
     "disabled=true offline=- online=-"},
    {"use_mlflow", kFlag, "mlflow"},
    {"mlflow_experiment_name", kText, "mlflow_project"},
    {"wandb_name wandb_run_name mlflow_run_name", kText, "name"},
    NotSupported("wandb_entity wandb.team", "give it to `wandb sync --entity`"),
    NotSupported("mlflow_tracking_uri",
                 "a spec names no address; set MLFLOW_TRACKING_URI for the workers"),
    NotSupported("wandb_* wandb.* mlflow_* hf_mlflow_*",
                 "a tracker gets the job's name, spec and series, and nothing else"),
    NotSupported("comet_* use_comet trackio_* use_trackio use_swanlab",
                 "the trackers are TensorBoard, W&B and MLflow"),
});

constexpr auto kTrainer = std::to_array<ImportRule>({
    {"model_name_or_path pretrained_model_name_or_path model_name model_id base_model model "
     "model.path model.name",
     kText, "model.path"},
    {"model_revision", kText, "model.revision"},
    {"tokenizer_name_or_path tokenizer_name tokenizer", kText, "tokenizer"},
    {"output_dir", kText, "output_dir"},
    {"run_name", kText, "name"},
    {"train_file train_files data_path", kPaths, "data.train"},
    {"validation_file eval_file", kPaths, "data.eval"},
    {"dataset_name dataset.path dataset.name", kText, "train:/path"},
    {"dataset_config_name dataset_config dataset.subset", kText, "train:/subset"},
    {"dataset_train_split dataset.split", kText, "train:/split"},
    {"validation_split_percentage", kReal, "eval_percent"},
    {"dataset_text_field text_column text_column_name", kText, "text_column"},
    {"max_length max_seq_length model_max_length block_size cutoff_len", kWhole, "data.seq_len"},
    {"num_train_epochs", kReal, "epochs"},
    {"max_steps", kWhole, "steps"},
    {"per_device_train_batch_size", kWhole, "rank_batch"},
    {"seed", kWhole, "training.seed"},
    {"neftune_noise_alpha", kReal, "training.neftune_alpha"},
    {"learning_rate", kReal, "optimizer.learning_rate"},
    {"adam_beta1", kReal, "optimizer.beta1"},
    {"adam_beta2", kReal, "optimizer.beta2"},
    {"adam_epsilon", kReal, "optimizer.epsilon"},
    {"weight_decay", kReal, "optimizer.weight_decay"},
    {"max_grad_norm", kReal, "optimizer.max_grad_norm"},
    {"warmup_steps", kReal, "warmup"},
    {"warmup_ratio", kReal, "warmup_ratio"},
    {"lr_scheduler_type", kChoice, "schedule", kSchedules, kScheduleChoices},
    {"optim optimizer", kOnlyChoice, "precision.moments",
     "the optimizer is always AdamW, with moments of 8 bits or more",
     "adamw=- adamw_torch=- adamw_torch_*fused=- adamw_torch_xla=- adamw_hf=- adamw_apex_fused=- "
     "adamw_anyprecision=- optimi_adamw=- paged_adamw_32bit=- adamw_*8bit=int8 "
     "paged_adamw_8bit=int8 ao_adamw_8bit=int8 ao_adamw_fp8=fp8 adamw_torch_4bit=!int8 "
     "ao_adamw_4bit=!int8"},
    NotSupported("optim_args", kOnlyAdamW),
    {"lr_scheduler_kwargs.min_lr", kReal, "floor"},
    {"lr_scheduler_kwargs.min_lr_rate lr_scheduler_kwargs.min_lr_ratio", kReal, "floor_ratio"},
    NotSupported("lr_scheduler_kwargs*", "a schedule's one option is optimizer.min_learning_rate"),
    {"bf16", kFlag, "bf16"},
    {"fp16", kFlag, "fp16"},
    {"fsdp", kText, "fsdp_options"},
    {"eval_strategy evaluation_strategy", kChoice, "eval_strategy",
     "evaluation goes by steps or by epochs", "steps=steps no=no epoch=epoch"},
    {"eval_steps", kReal, "eval_steps"},
    {"eval_on_start", kFlag, "eval_on_start"},
    {"load_best_model_at_end", kFlag, "load_best"},
    {"metric_for_best_model", kText, "best_metric"},
    {"greater_is_better", kFlag, "greater_is_better"},
    {"early_stopping_patience early_stopping_steps", kWhole, "patience"},
    NotSupported("early_stopping_threshold", "any lower loss is a new best"),
    NotSupported("eval_delay", "evaluation follows eval.every_steps from the first step on"),

    {"gradient_checkpointing", kChoice, "memory.recompute", kFlagOnly, "true=full false=-"},
    NotNeeded("gradient_checkpointing_kwargs*", "Octet recomputes with its own code"),
    {"save_strategy", kChoice, "save_strategy", "checkpoints go by steps or by epochs",
     "steps=steps no=no epoch=epoch"},
    {"save_steps", kReal, "save_steps"},
    {"save_total_limit", kWhole, "save_limit"},
    NotNeeded("save_safetensors save_on_each_node restore_callback_states_from_checkpoint",
              "checkpoints are sharded safetensors in the shared output_dir"),
    NotSupported("resume_from_checkpoint",
                 "a job resumes from its own folder by itself; give another trainer's checkpoint "
                 "as model.path"),
    NotSupported("save_* ignore_data_skip", "checkpoints hold the whole state"),
    NotSupported("overwrite_output_dir", "a folder with another job's results is refused"),
    {"report_to", kText, "report_to"},
    NotSupported("push_to_hub", "nothing is uploaded; the model is in output_dir"),
    NotNeeded("hub_* push_to_hub_*", "nothing is uploaded"),
    NotSupported("data_seed", "training.seed also orders the data"),
    {"full_determinism", kFlag, "deterministic"},
    NotSupported("max_train_samples max_eval_samples", "see training.steps and eval.max_tokens"),
    NotSupported("dataloader_drop_last", "an epoch's last step may be short"),
    {"chat_template_path chat_template", kText, "template_file"},
    {"packing", kFlag, "packing"},
    {"assistant_only_loss", kChoice, "answers_only", kOnlyAnswers, "true=true false=!false"},
    {"train_sampling_strategy", kChoice, "in_order", "samples are shuffled, or in file order",
     "sequential=true random=- group_by_length=-"},
    {"activation_offloading", kChoice, "memory.offload.activations",
     "for a disk, see memory.offload.dir", "true=host legacy=host disk=!host false=-"},
    NotNeeded("padding_free group_by_length length_column_name pad_to_multiple_of",
              "samples are packed with no padding"),
    NotNeeded("per_device_eval_batch_size eval_accumulation_steps auto_find_batch_size",
              "the micro-batch is sized to fit memory"),
    NotNeeded("logging_* log_level* log_on_each_node disable_tqdm skip_memory_metrics include_* "
              "prediction_loss_only",
              kMetrics),
    NotNeeded("dataloader_* preprocessing_num_workers dataset_num_proc remove_unused_columns "
              "label_names overwrite_cache cache_dir streaming use_fast_tokenizer",
              kOwnTokenising),
    NotNeeded("torch_compile* attn_implementation use_flash_attention_2 use_liger_kernel tf32 "
              "torch_empty_cache_steps half_precision_backend jit_mode_eval liger_kernel_config*",
              kOwnKernels),
    NotNeeded("torch_dtype dtype fp16_* bf16_full_eval", "the spec's `precision` sets the formats"),
    NotNeeded("use_cache trust_remote_code low_cpu_mem_usage device_map", kOwnLoader),
    NotNeeded("ddp_* local_rank accelerator_config.* average_tokens_across_devices", kOwnSchedule),
    NotNeeded("do_train do_eval do_predict", "a job trains, and evaluates if it has data to"),
});

// `dotted` starts with a dot. With `is_whole` a rule must match all of it, and not just its end.
const ImportRule* FindIn(std::span<const ImportRule> rules, const std::string& dotted,
                         bool is_whole = false) {
  for (const ImportRule& rule : rules) {
    for (const absl::string_view name : absl::StrSplit(std::string(rule.names), ' ')) {
      if (MatchesPattern(absl::StrCat(is_whole ? "." : "*.", name), dotted)) return &rule;
    }
  }
  return nullptr;
}

}  // namespace

bool MatchesPattern(const std::string& pattern, const std::string& text) {
  return fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

MatchedRule FindImportRule(Tool tool, const ForeignKey& key) {
  if (!key.dataset.empty()) return {FindIn(DatasetRules(), "." + key.setting, /*is_whole=*/true)};
  const std::string dotted = "." + absl::AsciiStrToLower(key.name);
  if (const ImportRule* rule = FindIn(ToolRules(tool), dotted, /*is_whole=*/true)) return {rule};
  for (const auto rules : std::initializer_list<std::span<const ImportRule>>{
           AdapterRules(), BaseRules(), MethodRules(), kDeepSpeed, kAccelerate, kTrackers}) {
    if (const ImportRule* rule = FindIn(rules, dotted)) return {rule};
  }
  const ImportRule* rule = FindIn(kTrainer, dotted);
  return {rule, rule != nullptr};
}

}  // namespace octet::client
