#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "kernels/device/random.h"
#include "worker/chat/chat_encoder.h"
#include "worker/checkpoint/model_files.h"
#include "worker/data/sampling/synthetic.h"
#include "worker/planner/parallel_choices.h"
#include "worker/rank/results.h"
#include "worker/rank/trained_model.h"

namespace octet {
namespace {

absl::StatusOr<std::vector<int32_t>> EncodePrompt(const v1::GenerateTask& task,
                                                  const Inputs& inputs, Tokenizer& tokenizer) {
  const ChatEncoder encoder(inputs.data_settings.tokenizer, inputs.spec.data().chat_template(),
                            tokenizer);
  Conversation chat;
  if (task.has_system()) chat.Add(Message::Of("system", task.system()), false);
  if (!task.raw()) chat.Add(Message::Of("user", task.prompt()), false);
  // A system message has no place in plain text.
  if (!task.has_system()) chat.rounds = {{task.prompt(), ""}};
  return encoder.EncodePrompt(chat, tokenizer);
}

// Plans the memory for one sample of `tokens`, whose logits each rank has whole. The job's own
// samples may fit only a split model.
void MakeRoomFor(int32_t tokens, Inputs& inputs) {
  inputs.data.train = std::make_unique<SyntheticDataset>(1, tokens, inputs.config.vocab_size, 0);
  inputs.data.eval.reset();
  v1::JobSpec& spec = inputs.spec;
  spec.mutable_data()->set_seq_len(tokens);
  spec.mutable_training()->clear_micro_batch_tokens();
  RecordParallelism({}, spec);
}

// `uniform` is from 0 to 1, and picks from the softmax of the logits over the temperature.
int32_t Choose(const std::vector<float>& logits, double temperature, double uniform) {
  const auto top = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<int32_t>(top - logits.begin());
  std::vector<double> sums;
  sums.reserve(logits.size());
  double sum = 0;
  for (const float logit : logits) sums.push_back(sum += std::exp((logit - *top) / temperature));
  return static_cast<int32_t>(std::ranges::lower_bound(sums, uniform * sum) - sums.begin());
}

// With U+FFFD for what is not UTF-8, such as a character that was cut off.
std::string ValidText(const std::string& bytes) {
  using nlohmann::json;
  return json::parse(json(bytes).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace

absl::StatusOr<v1::RankResult> Generate(const Attempt& attempt, Inputs& inputs) {
  const v1::GenerateTask& task = attempt.start.task().generate();
  if (inputs.config.masked_lm) {
    return absl::InvalidArgumentError(absl::StrCat(
        "this ", inputs.config.model_type,
        " model predicts masked tokens, and so continues no prompt; use `octet eval`"));
  }
  OCTET_ASSIGN_OR_RETURN(const auto shared, LoadTokenizer(inputs.data_settings));
  const std::unique_ptr<Tokenizer> tokenizer = shared->Clone();
  OCTET_ASSIGN_OR_RETURN(std::vector<int32_t> tokens, EncodePrompt(task, inputs, *tokenizer));
  const int64_t positions = inputs.config.max_positions;
  if (tokens.empty() || std::ssize(tokens) >= positions) {
    return absl::InvalidArgumentError(absl::StrCat("the prompt has ", tokens.size(),
                                                   " tokens; give one of 1 to ", positions - 1));
  }
  const int64_t most = std::min<int64_t>(task.max_tokens(), positions - std::ssize(tokens));
  MakeRoomFor(static_cast<int32_t>(std::ssize(tokens) + most), inputs);
  OCTET_ASSIGN_OR_RETURN(const TrainedModel model, LoadTrainedModel(attempt, inputs));
  const std::vector<int32_t> stops = ReadStopTokens(inputs.export_files, inputs.config);

  v1::RankResult result;
  v1::Generation& answer = *result.mutable_generation();
  *answer.mutable_checkpoint() = model.checkpoint;
  answer.mutable_prompt_token_ids()->Assign(tokens.begin(), tokens.end());
  answer.set_finish_reason("length");
  std::string text;
  for (int64_t done = 0; done < most; ++done) {
    attempt.progress("generating", done, most, "tokens");
    OCTET_ASSIGN_OR_RETURN(const std::vector<float> logits,
                           model.trainer->engine().NextLogits(tokens));
    if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
      return absl::AbortedError("the model's logits are not finite; try an earlier checkpoint");
    }
    const double uniform = (RandomUniform(task.seed(), done) + 1.0) / 2;
    // Cards of several kinds may round differently, so rank 0 chooses.
    OCTET_ASSIGN_OR_RETURN(const std::vector<int32_t> choices,
                           attempt.world.ExchangeOne(Choose(logits, task.temperature(), uniform)));
    tokens.push_back(choices.front());
    answer.add_token_ids(tokens.back());
    if (std::ranges::count(stops, tokens.back()) > 0) {
      answer.set_finish_reason("stop");
      break;
    }
    text += tokenizer->Decode(tokens.back());
  }
  answer.set_text(ValidText(text));
  return result;
}

}  // namespace octet
