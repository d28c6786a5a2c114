#include <array>

#include "client/import/rule_tables.h"

namespace octet::client {
namespace {

using enum ImportRule::Action;

constexpr std::string_view kOwnTemplate =
    "chats go through the model's own template; for another, set data.chat_template to its Jinja "
    "file";
constexpr std::string_view kOwnPrompt =
    "instructions go through the model's chat template, or Octet's Alpaca prompt if it has none";
constexpr std::string_view kOwnTokens = "special tokens are those of the tokenizer's files";
constexpr std::string_view kAllRows =
    "all rows are read; see training.steps and data.train_weights";
constexpr std::string_view kCutRows = "a row that is longer than data.seq_len is cut at its end";
constexpr std::string_view kUsualNames =
    "Octet knows only the usual names for a message's keys and roles; rename them in the data";
constexpr std::string_view kOnlyText = "Octet's models read only text";
constexpr std::string_view kOwnLaunch = "the coordinator places and starts the ranks";

constexpr auto kAxolotl = std::to_array<ImportRule>({
    {"tokenizer_config", kText, "tokenizer"},
    {"revision_of_model", kText, "model.revision"},
    {"reinit_weights", kFlag, "model.from_scratch"},
    {"model_type type_of_model", kOnlyChoice, "", kOwnObjectives, "*forcausallm=- *lmheadmodel=-"},
    {"sequence_len", kWhole, "data.seq_len"},
    {"excess_length_strategy", kChoice, "", kCutRows, "truncate=-"},
    {"val_set_size", kReal, "eval_share"},
    {"sample_packing", kFlag, "packing"},
    {"curriculum_sampling", kFlag, "in_order"},
    {"chat_template", kChoice, "", kOwnTemplate, "tokenizer_default*=- jinja=-"},
    {"chat_template_jinja", kText, "template_file"},
    {"micro_batch_size", kWhole, "rank_batch"},
    {"batch_size", kWhole, "rank_step_batch"},
    {"num_epochs", kReal, "epochs"},
    {"lr_scheduler", kChoice, "schedule", kSchedules, kScheduleChoices},
    {"bf16 bfloat16", kChoice, "bf16", kFlagOnly, "true=true full=true false=false"},
    {"float16", kFlag, "fp16"},
    {"fp8", kChoice, "mixed_precision", kFlagOnly, "true=fp8 false=-"},
    {"gradient_checkpointing", kChoice, "memory.recompute", kFlagOnly,
     "true=full offload*=full unsloth=full false=-"},
    {"evals_per_epoch", kReal, "eval_per_epoch"},
    {"saves_per_epoch", kReal, "save_per_epoch"},
    {"cosine_min_lr_ratio", kReal, "floor_ratio"},
    {"plugins", kOnlyChoice, "", "Octet runs no plugin, and only those of kernels can be left out",
     "*.ligerplugin=- *.cutcrossentropyplugin=- *.kernelsplugin=-"},
    Refused("trainer_cls", kOwnObjectives),
    Refused("processor_type image_size", kOnlyText),
    Refused("tokens added_tokens_overrides* special_tokens.additional_special_tokens "
            "model_config.* overrides_of_model_config.* fix_untrained_tokens scaling_softmax",
            kOwnModel),
    NotNeeded("special_tokens.pad_token pad_to_sequence_len batch_flattening sample_packing_* "
              "eval_sample_packing multipack_* pretrain_multipack_*",
              "samples are packed with no padding"),
    NotSupported("special_tokens.* eot_tokens", kOwnTokens),
    NotSupported(
        "default_system_message chat_template_kwargs*",
        "the template gets only what a row has, such as `system` or `chat_template_kwargs`"),
    NotSupported("base_model_config", "config.json is the one in model.path"),
    NotSupported("cosine_* lr_quadratic_warmup lr_div_factor jagged_restart_*",
                 "the rate warms up linearly, and decays once"),
    NotSupported("loss_watchdog_*", "a high training loss stops no job; see eval.patience"),
    NotSupported("min_sample_len dataset_exact_deduplication dataset_shard_*", kAllRows),
    NotSupported("float32", "a GPU computes in BF16, FP16 or FP8"),
    NotSupported("tensor_parallel_size context_parallel_size sequence_parallel_degree",
                 "the spec splits only the data, so each rank adds to the batch; see "
                 "sharding.tensor and sharding.context"),
    NotNeeded("use_tensorboard profiler_* gc_steps", kMetrics),
    NotNeeded("auto_resume_from_checkpoints", "a job resumes from its own folder by itself"),
    NotNeeded("eval_batch_size eval_table_size eval_max_new_tokens",
              "evaluation measures the loss, in micro-batches that fit memory"),
    NotNeeded("dataset_prepared_path dataset_processes dataset_keep_in_memory "
              "skip_prepare_dataset shuffle_*_datasets streaming_* hf_use_auth_token",
              kOwnTokenising),
    NotNeeded("*_attention flash_attn_* liger_* cut_cross_entropy chunked_cross_entropy* "
              "tiled_mlp* unsloth_* use_kernels",
              kOwnKernels),
    NotNeeded("strict tokenizer_type tokenizer_use_fast tokenizer_legacy is_*_derived_model "
              "resize_token_embeddings_to_32x",
              kOwnLoader),
    NotNeeded("ddp world_size device dp_*_size use_ray ray_*", kOwnLaunch),
});

constexpr auto kLlamaFactory = std::to_array<ImportRule>({
    {"stage", kOnlyChoice, "stage", kOwnObjectives, "sft=sft pt=pt dpo=dpo"},
    {"do_train", kOnlyChoice, "", "this config does not train", "true=-"},
    Refused("export_* infer_backend", "this config does not train"),
    {"train_from_scratch", kFlag, "model.from_scratch"},
    {"dataset", kText, "train:names"},
    {"eval_dataset", kText, "eval:names"},
    NotNeeded("dataset_dir", "it says where dataset_info.json is"),
    {"val_size", kReal, "eval_share"},
    {"mix_strategy", kChoice, "interleaving",
     "an epoch uses every sample, and repeats the data sets that run out",
     "concat=- interleave_over=true interleave_*=!true"},
    {"interleave_probs", kText, "interleave_weights"},
    {"neat_packing", kChoice, "packing", kFlagOnly, "true=true false=-"},
    {"disable_shuffling", kFlag, "in_order"},
    {"pure_bf16", kChoice, "bf16", kFlagOnly, "true=true false=-"},
    {"fp8", kChoice, "mixed_precision", kFlagOnly, "true=fp8 false=-"},
    {"disable_gradient_checkpointing", kChoice, "memory.recompute", kFlagOnly, "true=none false=-"},
    Refused("add_tokens add_special_tokens new_special_tokens*", kOwnModel),
    NotSupported("template tool_format default_system preserve_thinking", kOwnTemplate),
    {"enable_thinking", kChoice, "", kOwnTemplate, "true=-"},
    NotSupported("split_special_tokens", kOwnTokens),
    NotSupported("max_samples", kAllRows),
    NotSupported("tokenized_path", "Octet tokenises the data sets itself"),
    NotSupported("compute_accuracy predict_with_generate eval_on_each_dataset", kMetrics),
    NotNeeded("plot_loss swanlab_* print_param_status", kMetrics),
    NotNeeded("max_length max_new_tokens do_sample temperature top_p top_k num_beams *_penalty",
              "it is for generating text"),
    NotNeeded("image_* video_* audio_* media_dir", kOnlyText),
    NotNeeded("buffer_size preprocessing_batch_size ignore_pad_token_for_loss "
              "data_shared_file_system",
              kOwnTokenising),
    NotNeeded("flash_attn enable_liger_kernel use_unsloth* use_reentrant_gc upcast_*", kOwnKernels),
    NotNeeded("resize_vocab hf_hub_token ms_hub_token om_hub_token", kOwnLoader),
    NotNeeded("ray_* master_addr master_port", kOwnLaunch),
});

constexpr auto kTrl = std::to_array<ImportRule>({
    {"dataset_test_split", kText, "test_split"},
    {"test_split_size", kReal, "eval_share"},
    {"truncation_mode", kChoice, "", kCutRows, "keep_start=-"},
    NotSupported("eos_token", kOwnTokens),
    NotSupported("model_init_kwargs*", kOwnLoader),
    NotNeeded("pad_token packing_strategy eval_packing", "samples are packed with no padding"),
    NotNeeded("dataset_kwargs* dataset_streaming shuffle_dataset", kOwnTokenising),
    NotNeeded("use_liger ignore_bias_buffers", kOwnKernels),
});

// An entry of axolotl's or TRL's `datasets`, or of LlamaFactory's dataset_info.json.
constexpr auto kDataset = std::to_array<ImportRule>({
    {"path hf_hub_url", kText, "path"},
    {"file_name", kText, "file"},
    {"data_files data_files.train", kPaths, "files"},
    {"name subset", kText, "subset"},
    {"data_dir folder", kText, "folder"},
    {"split", kText, "split"},
    {"revision", kText, "revision"},
    {"fraction", kReal, "weight"},
    {"type", kOnlyChoice, "form", "Octet does not know this form of a row",
     "chat_template=chat sharegpt=chat alpaca=alpaca completion=text pretrain=text "
     "chat_template.default=pairs chat_template.argilla_chat=pairs passthrough.default=pairs "
     "user_defined.default=pairs *.intel=question_pairs *.icr=input_pairs *.ultra=prompt_pairs "
     "*.prompt_pairs=prompt_pairs *.argilla_chat=prompt_pairs chatml.default=prompt_pairs "
     "llama3.default=prompt_pairs"},
    {"field text_column", kText, "text"},
    {"field_messages columns.messages", kText, "messages"},
    {"field_tools columns.tools", kText, "tools"},
    {"type.field_instruction columns.prompt", kText, "instruction"},
    {"type.field_input columns.query", kText, "input"},
    {"type.field_output columns.response", kText, "output"},
    {"field_system type.field_system columns.system", kText, "system"},
    {"columns.history", kOnlyChoice, "", "earlier turns must be in the column `history`",
     "history=-"},
    {"message_field_role message_property_mappings.role tags.role_tag", kOnlyChoice, "",
     kUsualNames, "role=- from=-"},
    {"message_field_content message_property_mappings.content tags.content_tag", kOnlyChoice, "",
     kUsualNames, "content=- value=-"},
    {"roles.user tags.user_tag", kOnlyChoice, "", kUsualNames, "user=- human=-"},
    {"roles.assistant tags.assistant_tag", kOnlyChoice, "", kUsualNames,
     "assistant=- gpt=- chatgpt=- model=- bot=-"},
    {"roles.system tags.system_tag", kOnlyChoice, "", kUsualNames, "system=-"},
    {"roles.tool tags.observation_tag", kOnlyChoice, "", kUsualNames,
     "tool=- function=- observation=- ipython=-"},
    {"tags.function_tag", kOnlyChoice, "", kUsualNames, "function_call=-"},
    {"message_field_training", kOnlyChoice, "", kUsualNames, "weight=- train=- training=-"},
    {"roles_to_train", kOnlyChoice, "", kOnlyAnswers, "assistant=- gpt=-"},
    {"train_on_eos train_on_eot", kChoice, "",
     "the end of every answer is trained on, and no other", "turn=-"},
    {"chat_template", kChoice, "", kOwnTemplate, "tokenizer_default*=-"},
    {"message_field_training_detail", kOnlyChoice, "", kUsualNames,
     "train_detail=- training_detail=-"},
    {"ranking", kChoice, "ranking", kFlagOnly, "true=true false=-"},
    {"field_prompt type.field_prompt", kText, "prompt"},
    {"field_chosen type.field_chosen columns.chosen", kText, "chosen"},
    {"field_rejected type.field_rejected columns.rejected", kText, "rejected"},
    Refused("columns.kto_tag *field_label logprobs_field step_separator", kOwnObjectives),
    Refused("columns.images columns.videos columns.audios", kOnlyText),
    Refused("input_transform", "Octet runs no code on the rows"),
    NotSupported("type.*", kOwnPrompt),
    NotSupported("conversation chat_template_jinja drop_system_message split_thinking",
                 kOwnTemplate),
    NotSupported("weight shards shards_idx skip num_samples", kAllRows),
    NotSupported("columns", "a row takes the first form that its columns give; see data.columns"),
    NotNeeded("formatting ds_type", "Octet tells the form from the file and its rows"),
    NotNeeded("ms_hub_url om_hub_url trust_remote_code preprocess_shards file_sha1",
              kOwnTokenising),
});

}  // namespace

std::span<const ImportRule> ToolRules(Tool tool) {
  if (tool == Tool::kAxolotl) return kAxolotl;
  if (tool == Tool::kLlamaFactory) return kLlamaFactory;
  if (tool == Tool::kTrl) return kTrl;
  return {};
}

std::span<const ImportRule> DatasetRules() { return kDataset; }

}  // namespace octet::client
