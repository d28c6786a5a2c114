#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace octet::client {

struct TerminalSize {
  int columns = 0;
  int rows = 0;
};

// Where progress goes: lines that stay, and under them one live line or a frame. Lines are shown
// as plain text. Any thread may call.
class Console {
 public:
  using Clock = std::chrono::steady_clock;
  // Off a terminal, the live line is printed as an ordinary one at most this often.
  static constexpr std::chrono::seconds kPlainInterval{5};

  // Standard error.
  Console();
  // `terminal` is the descriptor behind `out` if that is a terminal.
  Console(std::ostream& out, std::optional<int> terminal, Clock::time_point now);
  ~Console() { ClearLive(); }

  void Print(const std::string& line);
  void ShowLive(const std::string& line, Clock::time_point now = Clock::now());
  // Erases the live line. The last frame stays, and what follows is printed under it.
  void ClearLive();

  // The room for a frame. None off a terminal.
  std::optional<TerminalSize> frame_size() const;
  // Draws over the last frame. The lines must fit, and may hold colours.
  void ShowFrame(std::vector<std::string> lines);

 private:
  // Replaces the live line with `before` and draws it again.
  void Redraw(const std::string& before);
  void RedrawFrame(const std::string& before, std::vector<std::string> lines);

  std::mutex mutex_;
  std::ostream& out_;
  std::optional<int> terminal_;
  std::string live_;
  std::vector<std::string> frame_;
  int frame_columns_ = 0;
  Clock::time_point last_plain_;
};

}  // namespace octet::client
