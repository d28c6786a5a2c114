// `octet import` on configs of axolotl, LlamaFactory and TRL. The defaults that it expects are
// those in axolotl/utils/schemas, llamafactory/hparams and trl/trainer, and in PEFT's LoraConfig
// and transformers' BitsAndBytesConfig.

#include "common/spec/fields.h"
#include "tests/client/import_fixture.h"

namespace octet::client {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

const std::string kAxolotl = "base_model: a/b\nlearning_rate: 1e-4\n";
const std::string kLlamaFactory = "model_name_or_path: a/b\nfinetuning_type: full\n";
const std::string kTrl = "model_name_or_path: a/b\ndataset_num_proc: 4\n";

class ToolImport : public OctetImport {
 protected:
  // LlamaFactory's config for these entries of dataset_info.json.
  std::string Described(const std::string& entries) {
    const std::string folder = scratch_.Write("data/dataset_info.json", entries).parent_path();
    return kLlamaFactory + "dataset_dir: " + folder + "\n";
  }

  void ExpectRefused(const std::string& config, const std::string& key) {
    const Outcome outcome = Import({config});
    EXPECT_EQ(outcome.status, 2) << config;
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, ContainsRegex("refused: [^\n]*" + key)) << config;
  }

  // These sections of the config's spec are those of `expected`, and no key is unknown.
  void ExpectSections(const std::string& config, const std::vector<std::string>& sections,
                      const std::string& expected) {
    const Outcome outcome = Import({config});
    ASSERT_EQ(outcome.status, 0) << config << outcome.err;
    EXPECT_THAT(outcome.err, Not(HasSubstr("unknown")));
    ASSERT_OK_AND_ASSIGN(v1::JobSpec spec,
                         LoadSpec(scratch_.Write("job.yaml", outcome.out),
                                  {"model.path=/m", "data.train=/d", "output_dir=/o"}));
    for (const std::string& name : FieldNames()) {
      const bool is_top = name.find('.') == std::string::npos;
      if (is_top && std::ranges::count(sections, name) == 0) ClearField(spec, name);
    }
    EXPECT_EQ(spec.DebugString(), testing::Parse<v1::JobSpec>(expected).DebugString()) << config;
  }

  void ExpectAdapter(const std::string& config, const std::string& adapter) {
    ExpectSections(config, {"adapter"}, "adapter {" + adapter + "}");
  }
};

TEST_F(ToolImport, GivesAbsentKeysTheirOwnToolsDefaults) {
  ExpectSpec(Import({kAxolotl}), R"(
      data { seq_len: 512 } training { epochs: 1 batch_samples: 1 }
      optimizer { learning_rate: 1e-4 schedule: "cosine" warmup_ratio: 0.03 weight_decay: 0 }
      precision { compute: "bf16" } checkpoint { keep: 4 })");
  ExpectSpec(Import({kLlamaFactory}), R"(
      data { seq_len: 2048 } training { epochs: 3 batch_samples: 8 }
      optimizer { learning_rate: 5e-5 schedule: "linear" weight_decay: 0 })");
  const std::string trl = R"(
      data { seq_len: 1024 } training { epochs: 3 batch_samples: 8 }
      optimizer { learning_rate: 2e-5 schedule: "linear" weight_decay: 0 }
      precision { compute: "bf16" })";
  ExpectSpec(Import({kTrl}), trl);
  ExpectSpec(Import({"model_name_or_path: a/b"}, {"--from", "TRL"}), trl);

  EXPECT_THAT(Import({kAxolotl + "max_steps: 9000"}).out, HasSubstr("warmup_steps: 100 "));
  EXPECT_THAT(Import({kAxolotl + "warmup_steps: 0"}).out, Not(HasSubstr("warmup")));
  EXPECT_THAT(Import({"base_model: a/b"}).err,
              AllOf(HasSubstr("a config of axolotl"), HasSubstr("fill in: optimizer.learning_rate"),
                    HasSubstr("excess_length_strategy is drop")));
  EXPECT_THAT(Import({"base_model: a/b\nnum_train_epochs: 2"}).err, HasSubstr("of the Trainer"));
}

TEST_F(ToolImport, MapsAxolotlsKeysAndCountsAPackedBatchInTokens) {
  const Outcome outcome = Import({kAxolotl + R"(
sequence_len: 100
sample_packing: true
micro_batch_size: 2
gradient_accumulation_steps: 7
num_epochs: 4
optimizer: paged_adamw_8bit
lr_scheduler: linear
warmup_steps: 10
val_set_size: 0.05
bf16: auto
flash_attention: true
adapter:
lora_r: 32
load_in_8bit: false
train_on_inputs: false
plugins: [axolotl.integrations.liger.LigerPlugin]
datasets:
  - {path: c/d, type: chat_template, field_messages: turns, split: train_sft, revision: v2}
  - {path: json, data_files: [x.jsonl, y.jsonl], field_messages: turns, roles_to_train: [gpt]}
)",
                                  "num_processes: 3"});
  ExpectSpec(outcome, R"(
      data { seq_len: 100 eval_fraction: 0.05 columns { messages: "turns" } }
      training { epochs: 4 batch_tokens: 4200 } resources { ranks: 3 }
      optimizer { learning_rate: 1e-4 schedule: "linear" warmup_steps: 10 weight_decay: 0 }
      precision { compute: "bf16" moments: "int8" } checkpoint { keep: 4 })");
  EXPECT_THAT(outcome.out,
              HasSubstr(R"(["hf://datasets/c/d@v2/**/train_sft[-./]*", "x.jsonl", "y.jsonl"])"));
  EXPECT_THAT(outcome.err, Not(HasSubstr("unknown")));
}

TEST_F(ToolImport, ReadsLlamaFactorysDataSetsFromTheirDescription) {
  const std::string config = Described(R"({
      "qa": {"file_name": "qa.json", "columns": {"prompt": "q", "response": "a"}},
      "qa2": {"hf_hub_url": "c/d", "subset": "en", "columns": {"prompt": "q", "response": "a"}},
      "pairs": {"file_name": "p.json", "ranking": true}})");
  const Outcome outcome = Import({config + "dataset: qa2, qa\neval_dataset: qa2\n" +
                                  "mix_strategy: interleave_over\ninterleave_probs: 0.75,0.25"});
  EXPECT_THAT(outcome.out,
              AllOf(ContainsRegex(R"(train: ."hf://datasets/c/d/en", "/.*/data/qa.json".)"),
                    HasSubstr(R"(eval: ["hf://datasets/c/d/en/**/train[-./]*"])"),
                    HasSubstr("train_weights: [0.75, 0.25]"), HasSubstr(R"(instruction: "q")"),
                    HasSubstr(R"(output: "a")")));
  ExpectSpec(Import({config + "dataset: qa\nstage: pt\ncutoff_len: 10"}), R"(
      data { seq_len: 10 columns { text: "q" } } training { epochs: 3 batch_tokens: 80 }
      optimizer { learning_rate: 5e-5 schedule: "linear" weight_decay: 0 })");
  ExpectRefused(config + "dataset: pairs", "pairs.ranking");
  EXPECT_THAT(Import({config + "dataset: qb"}).err, HasSubstr("does not describe"));
  EXPECT_THAT(Import({kLlamaFactory + "dataset: qa\ndataset_dir: /absent"}).err,
              HasSubstr("fill in: data.train"));
}

TEST_F(ToolImport, TakesTrlsSplitsAndMixtures) {
  EXPECT_THAT(Import({kTrl + "dataset_name: c/d\neval_strategy: steps"}).out,
              AllOf(HasSubstr(R"(train: ["hf://datasets/c/d"])"),
                    HasSubstr(R"(eval: ["hf://datasets/c/d/**/test[-./]*"])")));
  EXPECT_THAT(Import({kTrl + "datasets: [{path: c/d, name: en}, {path: data/rows.jsonl}]"}).out,
              HasSubstr(R"(train: ["hf://datasets/c/d/en", "data/rows.jsonl"])"));
}

TEST_F(ToolImport, NeverTrainsOnJustThePartOfTheDataThatItCanName) {
  EXPECT_THAT(Import({kAxolotl + "datasets: [{path: c/d}, {path: 's3://bucket/x.jsonl'}]"}).out,
              HasSubstr(R"(train: "FILL_IN")"));
  ExpectRefused(kAxolotl + "datasets: [{path: c/d, field_messages: turns}, {path: e/f}]",
                "field_messages");
}

TEST_F(ToolImport, RefusesAMethodThatOctetLacks) {
  const std::string trainer = "num_train_epochs: 1\n";
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases = {
      {kAxolotl,
       {"adapter: qlora", "load_in_4bit: true", "rl: ipo", "reward_model: true", "optimizer: muon",
        "unfrozen_parameters: [lm_head]", "train_on_inputs: true", "lora_model_dir: x",
        "tokens: [a]", "plugins: [a.LigerPlugin, a.SpectrumPlugin]", "qat: {weight_dtype: int4}",
        "datasets: [{path: c/d, type: chat_template.argilla}]",
        "datasets: [{path: c/d, roles_to_train: [assistant, user]}]"}},
      {"cutoff_len: 9\n", {"finetuning_type: freeze", "finetuning_type: oft"}},
      {kLlamaFactory,
       {"stage: kto", "quantization_bit: 4", "use_galore: true", "mask_history: true",
        "adapter_name_or_path: x", "rope_scaling: yarn", "export_dir: x", "do_train: false"}},
      {kTrl,
       {"lora_r: 8", "loss_type: hinge", "loss_type: dft", "num_generations: 8",
        "completion_only_loss: false"}},
      {trainer,
       {"optim: adafactor", "label_smoothing_factor: 0.1", "freeze_embeddings: true",
        "mlm_probability: 0.15", "optimizer: {type: Lamb}"}}};
  for (const auto& [config, lines] : cases) {
    for (const std::string& line : lines)
      ExpectRefused(config + line, line.substr(0, line.find(':')));
  }
}

TEST_F(ToolImport, MapsDpoOfEachTool) {
  const std::string dpo = "objective { kind: 'dpo' beta: 0.25 }";
  ExpectSections(kAxolotl + "rl: dpo\nrl_beta: 0.25\nsimpo_gamma: 1", {"objective"}, dpo);
  ExpectSections(kLlamaFactory + "stage: dpo\npref_beta: 0.25\npref_loss: sigmoid\npref_ftx: 0",
                 {"objective"}, dpo);
  ExpectSections(kTrl + "beta: 0.25\nloss_type: [sigmoid]", {"objective"}, dpo);
  ExpectSections(kLlamaFactory + "stage: sft\npref_beta: 0.25\npref_ftx: 1", {"objective"}, "");
  EXPECT_THAT(Import({kTrl + "beta: 0.25"}).out, HasSubstr("learning_rate: 1e-06"));
  EXPECT_THAT(Import({kTrl + "beta: 0.25\nuse_peft: true\nlora_dropout: 0.1"}).out,
              ContainsRegex("dropout: 0 "));
  const Outcome continued =
      Import({"model_name_or_path: a/b\nstage: dpo\nadapter_name_or_path: x"});
  EXPECT_THAT(continued.out, ContainsRegex("dropout: 0 "));
  EXPECT_THAT(continued.err, HasSubstr("the base alone"));
  EXPECT_THAT(Import({kAxolotl + "rl: dpo\ndatasets: [{path: c/d, type: chatml.intel}]"}).out,
              HasSubstr(R"(instruction: "question")"));
  const std::string described = Described(R"({"pairs": {"file_name": "p.json", "ranking": true,
      "columns": {"messages": "conversations", "chosen": "good", "rejected": "bad"}}})");
  EXPECT_THAT(Import({described + "dataset: pairs\nstage: dpo"}).out,
              AllOf(HasSubstr(R"(chosen: "good")"), HasSubstr(R"(rejected: "bad")")));
}

TEST_F(ToolImport, RefusesWhatWouldChangeDposLoss) {
  for (const std::string line :
       {"pref_loss: orpo", "pref_ftx: 0.1", "dpo_label_smoothing: 0.1", "ref_model: c/d"})
    ExpectRefused(kLlamaFactory + "stage: dpo\n" += line, line.substr(0, line.find(':')));
  for (const std::string line : {"sync_ref_model: true", "ld_alpha: 0.5", "cpo_alpha: 1",
                                 "f_divergence_type: js_divergence"})
    ExpectRefused(kTrl + "beta: 0.1\n" += line, line.substr(0, line.find(':')));
  ExpectRefused(kTrl + "beta: 0.1\noutput_dir: zephyr-orpo", "beta");
  ExpectRefused(kAxolotl + "datasets: [{path: c/d, type: chatml.intel}]", "type");
}

TEST_F(ToolImport, GivesAnAdaptersAbsentKeysTheirOwnToolsDefaults) {
  const std::string peft = "rank: 8 alpha: 8 dropout: 0 targets: ['q_proj', 'v_proj']";
  ExpectAdapter("peft_type: LORA", peft);
  ExpectAdapter("num_train_epochs: 1\nlora_r: 8", peft);
  ExpectAdapter(kTrl + "peft_config: {r: 8}", peft);
  ExpectAdapter(kTrl + "use_peft: true\nload_in_4bit: true",
                "rank: 16 alpha: 32 dropout: 0.05 targets: ['q_proj', 'v_proj'] base: 'nf4'");
  ExpectAdapter("cutoff_len: 9", "rank: 8 alpha: 16 dropout: 0 targets: 'all-linear'");
  ExpectAdapter("lora_rank: 5\nlora_target: all\nquantization_bit: 4",
                "rank: 5 alpha: 10 dropout: 0 targets: 'all-linear' base: 'nf4'");
  EXPECT_THAT(Import({kAxolotl + "adapter: lora"}).err,
              AllOf(HasSubstr("fill in: adapter.rank"), HasSubstr("fill in: adapter.alpha"),
                    HasSubstr("fill in: adapter.targets")));
}

TEST_F(ToolImport, MapsEachToolsAdapterAndBase) {
  const std::string axolotl = kAxolotl + "lora_r: 32\nlora_alpha: 16\nlora_qkv_kernel: true\n";
  ExpectAdapter(axolotl + R"(
adapter: qlora
load_in_4bit: true
load_in_8bit: false
lora_dropout: 0.1
peft_use_rslora: true
lora_target_linear: true
lora_target_modules: [q_proj]
lora_modules_to_save: [embed_tokens, lm_head])",
                R"(rank: 32 alpha: 16 rslora: true dropout: 0.1 targets: "all-linear" base: "nf4"
                   also_train: ["embed_tokens", "lm_head"])");
  ExpectAdapter(axolotl + "adapter: lora\nload_in_8bit: true\nlora_model_dir: /tuned",
                "path: '/tuned' base: 'int8'");
  ExpectAdapter("lora_target: q_proj, o_proj\nlora_alpha: 3\nadditional_target: lm_head",
                "rank: 8 alpha: 3 dropout: 0 targets: ['q_proj', 'o_proj'] also_train: 'lm_head'");
  ExpectAdapter(R"({"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 2,
      "target_modules": ["model.layers.0.mlp.up_proj"], "bias": "none", "use_dora": false,
      "init_lora_weights": true, "rank_pattern": {}, "megatron_core": "megatron.core",
      "inference_mode": true, "lora_bias": false, "qalora_group_size": 16,
      "quantization_config": {"quant_method": "bitsandbytes", "_load_in_4bit": true,
          "load_in_4bit": true, "bnb_4bit_quant_type": "nf4", "llm_int8_threshold": 6.0,
          "llm_int8_has_fp16_weight": false, "bnb_4bit_use_double_quant": true}})",
                "rank: 4 alpha: 2 dropout: 0 targets: 'model.layers.0.mlp.up_proj' base: 'nf4'");
}

TEST_F(ToolImport, RefusesWhatItsAdaptersLack) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases = {
      {kAxolotl + "adapter: lora\n",
       {"peft_use_dora: true", "peft: {loftq_config: {loftq_bits: 4}}", "gptq: true",
        "peft_init_lora_weights: pissa", "lora_rank_pattern: {q_proj: 4}", "relora: true",
        "loraplus_lr_ratio: 16", "peft_layers_to_transform: [0]", "lora_target_parameters: [a]",
        "lora_target_modules: 'model.layers.[\\d]+.mlp.(up|down)_proj'"}},
      {"cutoff_len: 9\nquantization_bit: 4\n",
       {"quantization_type: fp4", "quantization_method: hqq", "pissa_init: true", "use_dora: true",
        "adapter_name_or_path: a,b", "create_new_adapter: true\nadapter_name_or_path: a"}},
      {kTrl + "use_peft: true\n",
       {"lora_task_type: SEQ_CLS", "lora_target_modules: [q_proj, lm_head]",
        "quantization_config: {load_in_4bit: true}", "load_in_8bit: true\nload_in_4bit: true",
        "quantization_config: {quant_method: awq}"}},
      {"r: 8\n",
       {"peft_type: IA3", "load_in_4bit: true", "bias: all", "alpha_pattern: {a: 1}", "bits: 3",
        "use_bdlora: {nblocks: 2}", "bnb_4bit_quant_type: nf4", "exclude_modules: [o_proj]"}}};
  for (const auto& [config, lines] : cases) {
    for (const std::string& line : lines)
      ExpectRefused(config + line, line.substr(0, line.find(':')));
  }
}

TEST_F(ToolImport, GivesAdaptersAndFrozenModulesThatTrain) {
  const std::string model = testing::SourcePath("tests/golden/qwen2");
  for (const auto& [method, file] :
       {std::pair("lora\nquantization_bit: 8", "adapter_config.json"),
        std::pair("freeze\nfreeze_trainable_layers: 1", "config.json")}) {
    const std::string output = scratch_.path() / file;
    const Outcome imported =
        Import({"model_name_or_path: " + model + "\nmax_steps: 1\ncutoff_len: 48\n" +
                "use_cpu: true\nfinetuning_type: " + method});
    const Outcome trained =
        Invocation({"run", scratch_.Write("job.yaml", imported.out), "--set",
                    "data.train=" + model + "/train.jsonl", "--set", "output_dir=" + output})
            .Finish();
    EXPECT_EQ(trained.status, 0) << imported.err << trained.err;
    EXPECT_TRUE(std::filesystem::exists(output + "/model/" + file));
  }
}

TEST_F(ToolImport, FreezesWhatLlamaFactoryLeavesUntrained) {
  const auto frozen = [&](const std::string& model, const std::string& keys) {
    const std::string folder = scratch_.Write("m/config.json", model).parent_path();
    return Import({"finetuning_type: freeze\nmodel_name_or_path: " + folder + "\n" + keys});
  };
  const std::string llama = R"({"model_type": "llama", "num_hidden_layers": 24})";
  EXPECT_THAT(frozen(llama, "").out,
              HasSubstr(R"(freeze: ["embed_tokens", "lm_head", "model.norm", "layers.[0-9]", )"
                        R"("layers.1[0-9]", "layers.2[0-1]"])"));
  EXPECT_THAT(frozen(llama, "freeze_trainable_layers: -13\nfreeze_extra_modules: lm_head").out,
              HasSubstr(R"(["embed_tokens", "model.norm", "layers.1[3-9]", "layers.2[0-3]"])"));
  EXPECT_THAT(frozen(R"({"model_type": "gemma3_text", "num_hidden_layers": 2})",
                     "freeze_extra_modules: embed_tokens")
                  .out,
              HasSubstr(R"(freeze: ["model.norm"])"));
  for (const char* keys : {"freeze_trainable_modules: mlp", "freeze_extra_modules: norm"}) {
    EXPECT_THAT(frozen(llama, keys).err, ContainsRegex("refused: [^\n]* freeze_"));
  }
}

TEST_F(ToolImport, FreezesTheLayersOfQwen35) {
  for (const std::string model : {"tests/golden/qwen3_5", "tests/golden/qwen3_5_moe"}) {
    ExpectSections("finetuning_type: freeze\nfreeze_trainable_layers: 1\nmodel_name_or_path: " +
                       testing::SourcePath(model).string(),
                   {"training"},
                   R"(training { epochs: 3 batch_samples: 8
                                 freeze: ["embed_tokens", "lm_head", "model.norm", "layers.[0-0]"] })");
  }
}

TEST_F(ToolImport, NamesTheFieldsThatSplitAModel) {
  for (const char* key : {"tensor_parallel_size: 2", "parallelism_config: {tp_size: 2}"}) {
    EXPECT_THAT(Import({kAxolotl + key}).err,
                ContainsRegex("not supported: [^\n]*sharding.tensor"));
  }
}

TEST_F(ToolImport, SwitchesOnTheTrackersThatTheConfigNames) {
  for (const auto& [config, tracking] : std::vector<std::pair<std::string, std::string>>{
           {"report_to: [tensorboard, wandb, mlflow]", "tracking { wandb: true mlflow: true }"},
           {"report_to: none\nwandb_project: p", ""},
           {"wandb: {enabled: true, project: p}", "tracking { wandb: true project: 'p' }"},
           {kAxolotl + "wandb_project: p", "tracking { wandb: true project: 'p' }"},
           {kAxolotl + "wandb_project: p\nwandb_mode: disabled\nmlflow_experiment_name: e",
            "tracking { mlflow: true project: 'e' }"}}) {
    ExpectSections(config, {"tracking"}, tracking);
  }
  const Outcome outcome =
      Import({"report_to: [mlflow, comet_ml]\nmlflow_tracking_uri: http://me:sesame@tracker"});
  EXPECT_THAT(outcome.err, AllOf(ContainsRegex("not supported: [^\n]*comet_ml"),
                                 HasSubstr("set MLFLOW_TRACKING_URI")));
  EXPECT_THAT(outcome.out + outcome.err, Not(HasSubstr("sesame")));
}

TEST_F(ToolImport, MapsEvaluationAndSavingByEpochsAndShares) {
  const std::string trainer = "validation_file: v.json\n";
  const std::string uses =
      "eval_on_start: true\nload_best_model_at_end: true\n"
      "early_stopping_patience: 3\n";
  const std::string axolotl = kAxolotl + "val_set_size: 0.1\nnum_epochs: 2\nevals_per_epoch: 4\n";
  for (const auto& [config, sections] : std::vector<std::pair<std::string, std::string>>{
           {trainer + uses + "eval_strategy: epoch\nsave_strategy: epoch\nsave_steps: 500",
            "eval { every_epochs: 1 at_start: true patience: 3 export_best: true } "
            "checkpoint { every_epochs: 1 }"},
           {uses, ""},
           {trainer + uses + "metric_for_best_model: accuracy", "eval { at_start: true }"},
           {trainer + uses + "eval_strategy: 'no'\nsave_strategy: 'no'",
            "eval { every_steps: 0 at_start: true } checkpoint { every_steps: 0 }"},
           {"eval_steps: 0.25", "eval { every_epochs: 0.75 }"},
           {"save_steps: 0.25\nmax_steps: 10", "checkpoint { every_steps: 3 }"},
           {axolotl + "saves_per_epoch: 1",
            "eval { every_epochs: 0.25 at_start: true export_best: true } "
            "checkpoint { every_epochs: 1 keep: 4 }"},
           {axolotl + "max_steps: 80\nsave_steps: 25\neval_on_start: false",
            "eval { every_steps: 10 } checkpoint { every_steps: 25 keep: 4 }"}}) {
    ExpectSections(config, {"eval", "checkpoint"}, sections);
  }
  EXPECT_THAT(Import({uses}).err, ContainsRegex("not supported: [^\n]* it needs data.eval"));
  ExpectSections("num_train_epochs: 2.5", {"training"},
                 "training { fractional_epochs: 2.5 batch_samples: 8 }");
}

TEST_F(ToolImport, MapsWhereAScheduleEnds) {
  const std::string trainer = "learning_rate: 3e-4\nlr_scheduler_type: cosine_with_min_lr\n";
  for (const std::string& config :
       {trainer + "lr_scheduler_kwargs: {min_lr: 3e-5}",
        trainer + "lr_scheduler_kwargs: {min_lr_rate: 0.1}", kAxolotl + "cosine_min_lr_ratio: 0.3",
        trainer + "scheduler: {type: WarmupCosineLR, params: {cos_min_ratio: 0.1}}"}) {
    EXPECT_THAT(Import({config}).out, HasSubstr("min_learning_rate: 3e-05 ")) << config;
  }
  EXPECT_THAT(Import({kAxolotl + "cosine_min_lr_ratio: 0.3\nlr_scheduler: linear"}).out,
              Not(HasSubstr("min_learning_rate")));
}

TEST_F(ToolImport, PassesOverTheSettingsOfAMethodThatIsOff) {
  for (const std::string& config :
       {kTrl + "lora_r: 16\nuse_peft: false\nload_in_4bit: false\nbnb_4bit_quant_type: nf4",
        kLlamaFactory + "lora_rank: 8\npref_beta: 0.1\nfreeze_trainable_layers: 2",
        kAxolotl + "lora_alpha: 16\nrl_beta: 0.1"}) {
    const Outcome outcome = Import({config});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr("a method that is off"));
  }
}

}  // namespace
}  // namespace octet::client
