#include "client/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "client/text.h"

namespace octet::client {
namespace {

std::optional<int> ErrorTerminal() {
  const char* kind = std::getenv("TERM");
  const bool is_dumb = kind != nullptr && std::string(kind) == "dumb";
  if (is_dumb || isatty(STDERR_FILENO) == 0) return std::nullopt;
  return STDERR_FILENO;
}

// Without the last column, on which some terminals wrap, and the row that the cursor needs.
TerminalSize Room(int terminal) {
  winsize size{};
  ioctl(terminal, TIOCGWINSZ, &size);
  return {.columns = (size.ws_col > 0 ? size.ws_col : 80) - 1,
          .rows = (size.ws_row > 0 ? size.ws_row : 24) - 1};
}

}  // namespace

Console::Console() : Console(std::cerr, ErrorTerminal(), Clock::now()) {}

Console::Console(std::ostream& out, std::optional<int> terminal, Clock::time_point now)
    : out_(out), terminal_(terminal), last_plain_(now) {}

void Console::Print(const std::string& line) {
  const std::lock_guard lock(mutex_);
  if (!frame_.empty()) return RedrawFrame(PlainText(line) + "\n", frame_);
  if (terminal_ && !live_.empty()) return Redraw(PlainText(line) + "\n");
  out_ << PlainText(line) + "\n" << std::flush;
}

void Console::ShowLive(const std::string& line, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  std::string plain = PlainText(line);
  if (plain == live_ || (!terminal_ && now - last_plain_ < kPlainInterval)) return;
  live_ = std::move(plain);
  if (terminal_) return Redraw("");
  last_plain_ = now;
  out_ << live_ + "\n" << std::flush;
}

void Console::ClearLive() {
  const std::lock_guard lock(mutex_);
  frame_.clear();
  if (live_.empty()) return;
  live_.clear();
  Redraw("");
}

void Console::Redraw(const std::string& before) {
  if (!terminal_) return;
  // A line that wrapped could not be erased.
  out_ << "\r\x1b[K" + before + FitWidth(live_, Room(*terminal_).columns) << std::flush;
}

std::optional<TerminalSize> Console::frame_size() const {
  return terminal_ ? std::optional(Room(*terminal_)) : std::nullopt;
}

void Console::ShowFrame(std::vector<std::string> lines) {
  const std::lock_guard lock(mutex_);
  if (terminal_ && lines != frame_) RedrawFrame("", std::move(lines));
}

void Console::RedrawFrame(const std::string& before, std::vector<std::string> lines) {
  const int columns = Room(*terminal_).columns;
  std::string text = "\r";
  if (!frame_.empty()) {
    // A terminal that was made narrower has wrapped the frame to an unknown height.
    text = columns < frame_columns_ ? "\x1b[H" : "\r\x1b[" + std::to_string(frame_.size()) + "A";
  }
  if (!before.empty()) text += "\x1b[J" + before;
  // Erasing each line's end, and not the whole frame first, keeps it from flickering.
  for (const std::string& line : lines) text += line + "\x1b[K\n";
  out_ << text + "\x1b[J" << std::flush;
  frame_ = std::move(lines);
  frame_columns_ = columns;
}

}  // namespace octet::client
