#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <ostream>
#include <string>

namespace octet::client {

// Where progress goes: lines that stay, and under them one live line. All of it is shown as plain
// text. Any thread may call.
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
  void ClearLive();

 private:
  // Replaces the live line with `before` and draws it again.
  void Redraw(const std::string& before);

  std::mutex mutex_;
  std::ostream& out_;
  std::optional<int> terminal_;
  std::string live_;
  Clock::time_point last_plain_;
};

}  // namespace octet::client
