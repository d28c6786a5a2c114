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

int Columns(int terminal) {
  winsize size{};
  return ioctl(terminal, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Console::Console() : Console(std::cerr, ErrorTerminal(), Clock::now()) {}

Console::Console(std::ostream& out, std::optional<int> terminal, Clock::time_point now)
    : out_(out), terminal_(terminal), last_plain_(now) {}

void Console::Print(const std::string& line) {
  const std::lock_guard lock(mutex_);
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
  if (live_.empty()) return;
  live_.clear();
  Redraw("");
}

void Console::Redraw(const std::string& before) {
  if (!terminal_) return;
  // A line that wrapped could not be erased, and some terminals wrap on the last column.
  out_ << "\r\x1b[K" + before + FitWidth(live_, Columns(*terminal_) - 1) << std::flush;
}

}  // namespace octet::client
