#include "worker/data/ingest.h"

#include <omp.h>

#include <algorithm>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "worker/data/rows.h"
#include "worker/data/sample_writer.h"
#include "worker/data/sources.h"
#include "worker/data/text_reader.h"
#include "worker/tokenizer/tokenizer.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

constexpr size_t kChunkBytes = 1 << 17;
// How much text and how many chunks wait, for each thread, before they are worked on.
constexpr size_t kWaitingBytes = 1 << 21;
constexpr size_t kWaitingChunks = 256;
constexpr std::string_view kBlank = " \t\n";

// A stretch of a file that one thread turns into tokens.
struct Chunk {
  const fs::path* path;
  std::string text;
  // Whole lines of JSONL start at this line. 0 for a part of a plain text.
  int64_t first_line = 0;
  Tokenizer::Part part = Tokenizer::Part::kFirst;
  bool ends_document = true;

  // The results: rows with their lines. A row's `text`, if set, has become its `input_ids`.
  std::vector<std::pair<int64_t, Row>> rows;
  absl::Status status;
};

std::string Place(const fs::path& path, int64_t line) {
  return line == 0 ? path.string() : absl::StrCat(path.string(), ": line ", line);
}

// One tokenizer a thread, loaded when the first of them meets text.
class Tokenizers {
 public:
  Tokenizers(const DataSettings& settings, int threads) : settings_(&settings), clones_(threads) {}

  absl::StatusOr<Tokenizer*> ForThread(int thread) {
    std::call_once(once_, [&] { loaded_ = Load(); });
    if (!loaded_.ok()) return loaded_.status();
    if (clones_[thread] == nullptr) clones_[thread] = (*loaded_)->Clone();
    return clones_[thread].get();
  }

  // Only once ForThread has succeeded.
  const SpecialTokens& special_tokens() const { return (*loaded_)->special_tokens(); }

 private:
  absl::StatusOr<std::unique_ptr<Tokenizer>> Load() const {
    std::optional<int32_t> default_eos;
    if (!settings_->eos_token_ids.empty()) default_eos = settings_->eos_token_ids.front();
    OCTET_ASSIGN_OR_RETURN(auto tokenizer, Tokenizer::Load(settings_->tokenizer, default_eos));
    const std::string name = "the tokenizer " + settings_->tokenizer.string();
    const SpecialTokens& special = tokenizer->special_tokens();
    if (!special.eos) {
      return absl::InvalidArgumentError(name + " has no EOS to end a document with; set eos_token" +
                                        " in its tokenizer_config.json");
    }
    std::vector<int32_t> framing = special.leading;
    framing.push_back(*special.eos);
    for (const int32_t id : framing) {
      if (id >= 0 && id < settings_->vocab_size) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          name, " frames each document with id ", id, ", outside the model's vocabulary (0 to ",
          settings_->vocab_size - 1, "); use the model's own tokenizer, or a larger vocab_size"));
    }
    return tokenizer;
  }

  const DataSettings* settings_;
  std::once_flag once_;
  absl::StatusOr<std::unique_ptr<Tokenizer>> loaded_;
  std::vector<std::unique_ptr<Tokenizer>> clones_;
};

// Turns chunks into tokens in parallel, a batch at a time, and writes them in order.
class ChunkQueue {
 public:
  ChunkQueue(const DataSettings& settings, SampleWriter& samples)
      : threads_(std::max(settings.threads, 1)),
        vocab_size_(settings.vocab_size),
        tokenizers_(settings, threads_),
        samples_(&samples) {}

  absl::Status Add(Chunk chunk) {
    waiting_bytes_ += chunk.text.size();
    waiting_.push_back(std::move(chunk));
    const bool full =
        waiting_bytes_ >= threads_ * kWaitingBytes || waiting_.size() >= threads_ * kWaitingChunks;
    return full ? Drain() : absl::OkStatus();
  }

  absl::Status Drain() {
    std::vector<Chunk> chunks = std::exchange(waiting_, {});
    waiting_bytes_ = 0;
#pragma omp parallel for schedule(dynamic) num_threads(threads_) if (chunks.size() > 1)
    for (Chunk& chunk : chunks) chunk.status = Convert(chunk, omp_get_thread_num());
    for (const Chunk& chunk : chunks) OCTET_RETURN_IF_ERROR(Write(chunk));
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> FindCut(std::string_view text) {
    OCTET_ASSIGN_OR_RETURN(Tokenizer * tokenizer, tokenizers_.ForThread(0));
    return tokenizer->FindCut(text);
  }

 private:
  absl::Status Convert(Chunk& chunk, int thread) {
    const auto keep = [&](int64_t line, Row row) {
      if (row.text) {
        OCTET_ASSIGN_OR_RETURN(Tokenizer * tokenizer, tokenizers_.ForThread(thread));
        const absl::Status status =
            tokenizer->Encode(std::exchange(*row.text, {}), chunk.part, row.input_ids);
        if (!status.ok()) return At(Place(*chunk.path, line), status);
      }
      chunk.rows.emplace_back(line, std::move(row));
      return absl::OkStatus();
    };
    if (chunk.first_line == 0) return keep(0, {.text = std::move(chunk.text)});

    std::string_view rest = chunk.text;
    for (int64_t line = chunk.first_line; !rest.empty(); ++line) {
      const std::string_view text = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(text.size() + 1, rest.size()));
      if (text.find_first_not_of(kBlank) == std::string_view::npos) continue;
      absl::StatusOr<Row> row = ParseRow(text, vocab_size_);
      if (!row.ok()) return At(Place(*chunk.path, line), row.status());
      OCTET_RETURN_IF_ERROR(keep(line, *std::move(row)));
    }
    return absl::OkStatus();
  }

  absl::Status Write(const Chunk& chunk) {
    for (const auto& [line, row] : chunk.rows) {
      if (!row.text) {
        OCTET_RETURN_IF_ERROR(samples_->AddRow(row));
        continue;
      }
      const std::vector<int32_t>& ids = row.input_ids;
      const auto bad = std::ranges::find_if(ids, [&](int32_t id) { return id >= vocab_size_; });
      if (bad != ids.end()) {
        return absl::InvalidArgumentError(absl::StrCat(
            Place(*chunk.path, line), ": token ", samples_->document_tokens() + (bad - ids.begin()),
            " of the text has id ", *bad, ", outside the model's vocabulary (0 to ",
            vocab_size_ - 1, "); use the model's own tokenizer, or a larger vocab_size"));
      }
      const SpecialTokens& special = tokenizers_.special_tokens();
      OCTET_RETURN_IF_ERROR(samples_->AddToDocument(ids, special));
      if (chunk.ends_document) OCTET_RETURN_IF_ERROR(samples_->EndDocument(special));
    }
    return chunk.status;
  }

  int threads_;
  int64_t vocab_size_;
  Tokenizers tokenizers_;
  SampleWriter* samples_;
  std::vector<Chunk> waiting_;
  size_t waiting_bytes_ = 0;
};

// Cuts one file into chunks.
class Chunker {
 public:
  Chunker(const fs::path& path, TextReader& reader, const std::function<void(int64_t)>& on_read)
      : path_(&path), reader_(&reader), on_read_(&on_read) {}

  absl::Status Feed(ChunkQueue& queue) {
    OCTET_ASSIGN_OR_RETURN(const bool is_json_lines, IsJsonLines());
    Chunk next{.path = path_, .first_line = is_json_lines ? 1 : 0, .ends_document = is_json_lines};
    while (!reader_->done()) {
      size_t cut = text_.rfind('\n') + 1;
      if (!is_json_lines) {
        OCTET_ASSIGN_OR_RETURN(cut, queue.FindCut(text_));
      }
      if (cut > 0) {
        Chunk chunk = next;
        chunk.text = text_.substr(0, cut);
        text_.erase(0, cut);
        if (is_json_lines) next.first_line += CountLineEnds(chunk.text);
        if (!is_json_lines) next.part = Tokenizer::Part::kLater;
        OCTET_RETURN_IF_ERROR(queue.Add(std::move(chunk)));
      }
      OCTET_RETURN_IF_ERROR(Grow());
    }
    next.text = std::move(text_);
    next.ends_document = true;
    return queue.Add(std::move(next));
  }

 private:
  // At least doubles the text in hand, so that searching it again and again takes linear time.
  absl::Status Grow() {
    const size_t goal = std::max(kChunkBytes, 2 * text_.size());
    while (!reader_->done() && text_.size() < goal) {
      const int64_t before = reader_->bytes_read();
      OCTET_RETURN_IF_ERROR(reader_->ReadMore(text_));
      (*on_read_)(reader_->bytes_read() - before);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> IsJsonLines() {
    const FileKind kind = KindOf(*path_);
    if (kind == FileKind::kUnsupported) {
      return absl::InvalidArgumentError(
          path_->string() + ": " + path_->extension().string() +
          " files are not supported; convert it to JSONL with `text` or `input_ids`");
    }
    OCTET_RETURN_IF_ERROR(Grow());
    if (kind == FileKind::kJsonLines) return true;
    const size_t start = text_.find_first_not_of(kBlank);
    if (start == std::string::npos || text_[start] != '{') return false;
    while (!reader_->done() && text_.find('\n', start) == std::string::npos) {
      OCTET_RETURN_IF_ERROR(Grow());
    }
    return IsJsonObject(std::string_view{text_}.substr(start, text_.find('\n', start) - start));
  }

  const fs::path* path_;
  TextReader* reader_;
  const std::function<void(int64_t)>* on_read_;
  std::string text_;
};

}  // namespace

absl::Status Ingest(std::span<const DataFile> files, const DataSettings& settings,
                    const std::function<void(int64_t)>& on_read, TokenFileWriter& output) {
  SampleWriter samples(output, settings.seq_len);
  ChunkQueue queue(settings, samples);
  for (const DataFile& file : files) {
    OCTET_ASSIGN_OR_RETURN(TextReader reader, TextReader::Open(file.path));
    OCTET_RETURN_IF_ERROR(Chunker(file.path, reader, on_read).Feed(queue));
    if (reader.Hash() != file.hash) {
      return absl::FailedPreconditionError(
          file.path.string() + " changed while it was being read; start again once it is complete");
    }
  }
  OCTET_RETURN_IF_ERROR(queue.Drain());
  return samples.Finish();
}

}  // namespace octet
