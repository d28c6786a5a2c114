#include "worker/tokenizer/tokenizer_json.h"

#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "common/files.h"
#include "worker/tokenizer/tokenizer_config.h"

namespace octet {
namespace {

using Json = nlohmann::json;
using Vocabulary = absl::flat_hash_map<std::string, int32_t>;

constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
// A punctuation mark, or a word between those and white space.
constexpr std::string_view kBertPattern = R"([\p{P}!-/:-@^-`{-~]|[^\s\p{P}!-/:-@^-`{-~]+)";
// Splitting recurses once for each step.
constexpr size_t kMaxSteps = 64;

absl::Status Unsupported(const std::string& what) {
  return absl::InvalidArgumentError(
      what + " is not supported. Octet reads WordPiece, and BPE that is byte-level or has byte " +
      "fallback; for others, tokenise the data yourself and give rows with `input_ids`");
}

absl::Status Damaged(const std::string& what) {
  return absl::InvalidArgumentError(what + "; download or save the tokenizer again");
}

template <typename T>
T FieldOr(const Json& object, const char* name, T otherwise) {
  const Json& field = Field(object, name);
  return field.is_null() ? std::move(otherwise) : field.get<T>();
}

std::string Text(const Json& object, const char* name) {
  return FieldOr<std::string>(object, name, "");
}

absl::StatusOr<int32_t> IdOf(const Json& value, const std::string& token) {
  if (!value.is_number_unsigned() ||
      value.get<uint64_t>() > std::numeric_limits<int32_t>::max() / 2) {
    return Damaged("the token `" + token + "` has no valid id");
  }
  return value.get<int32_t>();
}

// The steps of one stage, with Sequences, whose members are under `list`, opened.
std::vector<const Json*> StepsOf(const Json& stage, const char* list) {
  std::vector<const Json*> steps;
  for (std::vector<const Json*> stack = {&stage}; !stack.empty();) {
    const Json* step = stack.back();
    stack.pop_back();
    if (Text(*step, "type") == "Sequence") {
      const Json& members = step->at(list);
      for (size_t i = members.size(); i > 0; --i) stack.push_back(&members.at(i - 1));
    } else if (!step->is_null()) {
      steps.push_back(step);
    }
  }
  return steps;
}

absl::StatusOr<Normalizer> ReadNormalizer(const Json& step) {
  const std::string type = Text(step, "type");
  if (type == "NFC") return Normalizer{Normalizer::Kind::kNfc};
  if (type == "Prepend") return Normalizer{Normalizer::Kind::kPrepend, "", Text(step, "prepend")};
  if (type == "BertNormalizer") {
    const bool lowercase = FieldOr(step, "lowercase", true);
    return Normalizer{
        .kind = Normalizer::Kind::kBert,
        .bert = {FieldOr(step, "clean_text", true), FieldOr(step, "handle_chinese_chars", true),
                 FieldOr(step, "strip_accents", lowercase), lowercase}};
  }
  if (type != "Replace") return Unsupported("the normalizer `" + type + "`");
  const std::string from = Text(step.at("pattern"), "String");
  if (from.empty()) return Unsupported("the normalizer `Replace` with a Regex or an empty pattern");
  return Normalizer{Normalizer::Kind::kReplace, from, Text(step, "content")};
}

std::string Literal(const std::string& text) { return R"(\Q)" + text + R"(\E)"; }

absl::StatusOr<PreTokenizer> ReadPreTokenizer(const Json& step) {
  const std::string type = Text(step, "type");
  PreTokenizer result;
  std::string pattern;
  if (type == "ByteLevel") {
    if (FieldOr(step, "add_prefix_space", true)) result.prefix = " ";
    if (FieldOr(step, "use_regex", true)) pattern = kByteLevelPattern;
  } else if (type == "BertPreTokenizer") {
    pattern = kBertPattern;
    result.gaps = PreTokenizer::Gaps::kDropped;
  } else if (type == "Digits") {
    pattern = FieldOr(step, "individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)";
  } else if (type == "Metaspace") {
    result.space = step.at("replacement").get<std::string>();
    const std::string scheme = Text(step, "prepend_scheme");
    if (scheme != "never" && FieldOr(step, "add_prefix_space", true)) result.prefix = result.space;
    result.prefix_only_first = scheme == "first";
    const std::string mark = Literal(result.space);
    if (FieldOr(step, "split", true)) pattern = mark + "[^" + mark + "]*";
  } else if (type == "Split") {
    const std::string behavior = Text(step, "behavior");
    const bool inverted = FieldOr(step, "invert", false);
    if (behavior == "Removed" && inverted) {
      result.gaps = PreTokenizer::Gaps::kDropped;
    } else if (behavior == "MergedWithPrevious" && !inverted) {
      result.gaps = PreTokenizer::Gaps::kJoined;
    } else if (behavior != "Isolated") {
      return Unsupported("the pre-tokenizer `Split` with the behavior `" + behavior + "`");
    }
    pattern = Text(step.at("pattern"), "Regex");
    if (pattern.empty()) pattern = Literal(Text(step.at("pattern"), "String"));
  } else {
    return Unsupported("the pre-tokenizer `" + type + "`");
  }
  if (!pattern.empty()) {
    OCTET_ASSIGN_OR_RETURN(result.pattern, Pattern::Compile(pattern));
  }
  return result;
}

// Old files name no type.
std::string TypeOfModel(const Json& model) {
  const char* implied = model.contains("merges")                     ? "BPE"
                        : model.contains("max_input_chars_per_word") ? "WordPiece"
                                                                     : "?";
  return FieldOr<std::string>(model, "type", implied);
}

absl::StatusOr<Vocabulary> ReadVocabulary(const Json& model) {
  Vocabulary vocabulary;
  for (const auto& [token, id] : model.at("vocab").get_ref<const Json::object_t&>()) {
    OCTET_ASSIGN_OR_RETURN(vocabulary[token], IdOf(id, token));
  }
  return vocabulary;
}

absl::Status ReadWordPiece(const Json& model, Pipeline& pipeline, Vocabulary& vocabulary) {
  OCTET_ASSIGN_OR_RETURN(vocabulary, ReadVocabulary(model));
  const auto unknown = vocabulary.find(Text(model, "unk_token"));
  if (unknown == vocabulary.end()) return Damaged("the `unk_token` is not in the vocabulary");
  pipeline.wordpiece.emplace(WordPiece::Definition{
      vocabulary, unknown->second, FieldOr<size_t>(model, "max_input_chars_per_word", 100),
      FieldOr<std::string>(model, "continuing_subword_prefix", "##")});
  return absl::OkStatus();
}

absl::Status ReadBpe(const Json& model, bool byte_level, Pipeline& pipeline,
                     Vocabulary& vocabulary) {
  if (const std::string type = TypeOfModel(model); type != "BPE")
    return Unsupported("the model `" + type + "`");
  if (FieldOr(model, "dropout", 0.0) != 0) return Unsupported("BPE with `dropout`");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!Text(model, affix).empty()) return Unsupported("BPE with `" + std::string(affix) + "`");
  }
  BpeDefinition bpe{.byte_level = byte_level,
                    .ignore_merges = FieldOr(model, "ignore_merges", false),
                    .fuse_unknown = FieldOr(model, "fuse_unk", false)};
  OCTET_ASSIGN_OR_RETURN(bpe.vocabulary, ReadVocabulary(model));
  for (const Json& merge : model.at("merges")) {
    if (merge.is_array()) {
      bpe.merges.emplace_back(merge.at(0).get<std::string>(), merge.at(1).get<std::string>());
      continue;
    }
    const auto& pair = merge.get_ref<const std::string&>();
    const size_t space = pair.find(' ');
    if (space == std::string::npos) return Damaged("the merge `" + pair + "` is not a pair");
    bpe.merges.emplace_back(pair.substr(0, space), pair.substr(space + 1));
  }
  if (const std::string unknown = Text(model, "unk_token"); bpe.vocabulary.contains(unknown)) {
    bpe.unknown = bpe.vocabulary[unknown];
  }
  if (!byte_level && !FieldOr(model, "byte_fallback", false)) {
    return Unsupported("BPE with neither `ByteLevel` nor `byte_fallback`");
  }
  absl::StatusOr<Bpe> created = Bpe::Create(bpe);
  if (!created.ok()) return Damaged(std::string{created.status().message()});
  pipeline.bpe = *std::move(created);
  vocabulary = std::move(bpe.vocabulary);
  return absl::OkStatus();
}

// Also enters the tokens in `vocabulary`. As in `tokenizers`, one that is new takes the next free
// id, whatever its file says.
void ReadAddedTokens(const Json& list, std::span<const DeclaredToken> declared,
                     Vocabulary& vocabulary, Pipeline& pipeline) {
  std::map<int32_t, AddedToken> tokens;
  const auto add = [&](AddedToken token, bool overrides) {
    if (token.content.empty()) return;
    token.id = vocabulary.try_emplace(token.content, vocabulary.size()).first->second;
    if (overrides || !tokens.contains(token.id)) tokens[token.id] = token;
  };
  for (const Json& entry : list) add(AddedTokenFromJson(entry), true);
  const std::map<int32_t, AddedToken> listed = tokens;
  for (const auto& [token, id] : vocabulary) {
    pipeline.id_count = std::max(pipeline.id_count, int64_t{id} + 1);
  }

  std::set<std::string> named;
  std::set<std::string> never_trained;
  for (const DeclaredToken& each : declared) {
    add(each.token, each.overrides);
    if (!each.named) continue;
    const bool is_first_role = named.insert(each.token.content).second;
    if (is_first_role && each.never_trained) never_trained.insert(each.token.content);
    if (!each.never_trained) never_trained.erase(each.token.content);
  }

  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  for (auto& [id, token] : tokens) {
    // A padding token that only the config knows is no reason to grow the model.
    if (!never_trained.contains(token.content)) {
      pipeline.id_count = std::max(pipeline.id_count, int64_t{id} + 1);
    }
    const std::string normal =
        Normalize(pipeline.normalizers, token.content, Tokenizer::Part::kFirst);
    // Llama 2's normalizer makes `</s>` start with a space, and it would be found only after one.
    if ((token.special || named.contains(token.content)) && normal != token.content) {
      token.normalized = false;
    }
    pipeline.traits.added_tokens.push_back(token);
    (token.normalized ? normalized : raw).push_back(token);
    if (token.normalized) normalized.back().content = normal;
  }
  pipeline.traits.added_tokens_differ = tokens != listed;
  pipeline.raw_tokens = AddedTokens(std::move(raw));
  pipeline.normalized_tokens = AddedTokens(std::move(normalized));
}

std::string_view SameClass(const Json& root, const Pipeline& pipeline) {
  const std::vector<const Json*> steps = StepsOf(Field(root, "pre_tokenizer"), "pretokenizers");
  if (pipeline.wordpiece) {
    const bool is_bert = steps.size() == 1 && Text(*steps[0], "type") == "BertPreTokenizer" &&
                         pipeline.normalizers.size() == 1 &&
                         pipeline.normalizers[0].kind == Normalizer::Kind::kBert &&
                         pipeline.normalizers[0].bert.clean_text;
    return is_bert ? kBertClass : "";
  }
  // The other two classes would add this token.
  const auto& added = pipeline.traits.added_tokens;
  if (std::ranges::count(added, "<|endoftext|>", &AddedToken::content) == 0 || steps.empty() ||
      Text(*steps.back(), "type") != "ByteLevel" ||
      !pipeline.pre_tokenizers.back().prefix.empty() ||
      FieldOr(root.at("model"), "ignore_merges", false)) {
    return "";
  }
  if (pipeline.pre_tokenizers.back().pattern) {
    return steps.size() == 1 && pipeline.normalizers.empty() ? kGpt2Class : "";
  }
  const bool is_qwen = steps.size() == 2 && Text(*steps[0], "behavior") == "Isolated" &&
                       Text(Field(*steps[0], "pattern"), "Regex") == kQwenPattern &&
                       pipeline.normalizers.size() == 1 &&
                       pipeline.normalizers[0].kind == Normalizer::Kind::kNfc;
  return is_qwen ? kQwen2Class : "";
}

// Finds the tokens that go before and after a single text.
absl::Status ReadFraming(const Json& post_processor, SpecialTokens& special) {
  for (const Json* step : StepsOf(post_processor, "processors")) {
    const std::string type = Text(*step, "type");
    if (type == "ByteLevel") continue;
    if (type == "BertProcessing") {
      OCTET_ASSIGN_OR_RETURN(const int32_t first, IdOf(step->at("cls").at(1), "cls"));
      OCTET_ASSIGN_OR_RETURN(special.trailing.emplace_back(), IdOf(step->at("sep").at(1), "sep"));
      special.leading.insert(special.leading.begin(), first);
      continue;
    }
    if (type != "TemplateProcessing") return Unsupported("the post-processor `" + type + "`");
    std::vector<int32_t> before;
    std::vector<int32_t>* side = &before;
    for (const Json& item : step->at("single")) {
      if (item.contains("Sequence")) {
        side = &special.trailing;
        continue;
      }
      const std::string name = Text(item.at("SpecialToken"), "id");
      for (const Json& value : step->at("special_tokens").at(name).at("ids")) {
        OCTET_ASSIGN_OR_RETURN(side->emplace_back(), IdOf(value, name));
      }
    }
    special.leading.insert(special.leading.begin(), before.begin(), before.end());
  }
  return absl::OkStatus();
}

absl::Status ReadStages(const Json& root, std::span<const DeclaredToken> declared,
                        Pipeline& pipeline, Vocabulary& vocabulary) {
  const Json& model = root.at("model");
  bool byte_level = false;
  for (const Json* step : StepsOf(Field(root, "normalizer"), "normalizers")) {
    OCTET_ASSIGN_OR_RETURN(pipeline.normalizers.emplace_back(), ReadNormalizer(*step));
  }
  for (const Json* step : StepsOf(Field(root, "pre_tokenizer"), "pretokenizers")) {
    if (byte_level) return Unsupported("a pre-tokenizer after `ByteLevel`");
    if (pipeline.pre_tokenizers.size() == kMaxSteps) return Unsupported("so long a `Sequence`");
    OCTET_ASSIGN_OR_RETURN(pipeline.pre_tokenizers.emplace_back(), ReadPreTokenizer(*step));
    byte_level = Text(*step, "type") == "ByteLevel";
  }
  const bool is_wordpiece = TypeOfModel(model) == "WordPiece";
  if (is_wordpiece && byte_level) return Unsupported("WordPiece after `ByteLevel`");
  OCTET_RETURN_IF_ERROR(is_wordpiece ? ReadWordPiece(model, pipeline, vocabulary)
                                     : ReadBpe(model, byte_level, pipeline, vocabulary));
  ReadAddedTokens(Field(root, "added_tokens"), declared, vocabulary, pipeline);
  pipeline.traits.same_class = SameClass(root, pipeline);
  if (pipeline.traits.same_class == kBertClass) pipeline.traits.bert = pipeline.normalizers[0].bert;
  return ReadFraming(Field(root, "post_processor"), pipeline.special_tokens);
}

// Hands the file's content to `read`, and turns a wrong shape into a status.
absl::Status WithJson(const std::filesystem::path& path,
                      absl::FunctionRef<absl::Status(const Json&)> read) {
  OCTET_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  try {
    return At(path.string(), read(Json::parse(bytes)));
  } catch (const Json::exception& error) {
    // Leave out the library's error number and its echo of the input.
    std::string what = error.what();
    what = what.substr(0, what.find("; last read")).substr(what.find("] ") + 2);
    return At(path.string(), Damaged("not a valid tokenizer file: " + what));
  }
}

}  // namespace

absl::StatusOr<Pipeline> ReadPipeline(std::span<const TokenizerFile> files,
                                      std::optional<int32_t> default_eos) {
  Pipeline pipeline;
  Vocabulary vocabulary;
  OCTET_ASSIGN_OR_RETURN(const Json config, ReadTokenizerConfig(files));
  OCTET_ASSIGN_OR_RETURN(const std::vector<DeclaredToken> declared, DeclaredTokens(files, config));
  OCTET_RETURN_IF_ERROR(WithJson(files.front().path, [&](const Json& root) {
    return ReadStages(root, declared, pipeline, vocabulary);
  }));
  std::optional<int32_t>& eos = pipeline.special_tokens.eos;
  if (const std::string name = NamedToken(config, "eos_token"); !name.empty()) {
    eos = vocabulary.at(name);
  }
  // The model's id may belong to another tokenizer, and be a word like any other in this one.
  if (!eos && default_eos && pipeline.traits.FindAdded(*default_eos) != nullptr) eos = default_eos;
  for (const char* name : {"<|endoftext|>", "<|end_of_text|>", "</s>"}) {
    if (!eos && vocabulary.contains(name)) eos = vocabulary[name];
  }
  if (!eos) eos = default_eos;
  const std::string mask = NamedToken(config, "mask_token");
  if (const auto id = vocabulary.find(mask.empty() ? "[MASK]" : mask); id != vocabulary.end())
    pipeline.special_tokens.mask = id->second;
  return pipeline;
}

}  // namespace octet
