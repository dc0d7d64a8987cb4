// The line to Python. It reads 64-bit words and writes one JSON value a line (see native/wire.py).
#pragma once

#include "standard.h"

namespace tilekit_host {

// One JSON value, as text.
struct Json {
  std::string text;
  Json() : text("null") {}
  Json(bool value) : text(value ? "true" : "false") {}
  Json(double value) {
    char digits[40];
    std::snprintf(digits, sizeof digits, "%.17e", value);
    text = value != value ? "NaN" : value > 1e308 ? "Infinity" : value < -1e308 ? "-Infinity" : digits;
  }
  template <typename T, typename std::enable_if<std::is_integral<T>::value, int>::type = 0>
  Json(T value) : text(std::to_string(value)) {}
  template <typename T, typename std::enable_if<std::is_enum<T>::value, int>::type = 0>
  Json(T value) : text(std::to_string(static_cast<long long>(value))) {}
  Json(const char *value) : Json(std::string(value == nullptr ? "" : value)) {}
  Json(const std::string &value) : text("\"") {
    for (unsigned char letter : value) {
      if (letter == '"' || letter == '\\') text += '\\';
      text += letter < ' ' ? ' ' : static_cast<char>(letter);
    }
    text += '"';
  }
  template <typename T>
  Json(const std::vector<T> &values) : text("[]") {
    for (size_t i = 0; i < values.size(); ++i) Add(Json(static_cast<T>(values[i])));
  }
  Json &Add(const Json &item) {
    text.pop_back();
    if (text.size() > 1) text += ',';
    text += item.text;
    text += ']';
    return *this;
  }
};

inline Json Row(std::initializer_list<Json> items = {}) {
  Json row;
  row.text = "[]";
  for (const Json &item : items) row.Add(item);
  return row;
}

inline Json Hex(const uint8_t *bytes, size_t count) {
  Json hex;
  hex.text.assign(2 * count + 2, '"');
  char *digits = &hex.text[1];
  for (size_t i = 0; i < count; ++i) {
    digits[2 * i] = "0123456789abcdef"[bytes[i] >> 4];
    digits[2 * i + 1] = "0123456789abcdef"[bytes[i] & 15];
  }
  return hex;
}

// The two ends of the line, and what the library has been told about the chip.
struct Line {
  FILE *in = nullptr;
  FILE *out = nullptr;
  bool in_worker = false;
  int64_t platform = 0;
  std::map<std::string, int64_t> remembered;
  std::recursive_mutex turn;

  // Only in a program with its own main().
  void (*start)(Line &) = nullptr;
  const std::string *context_chip = nullptr;  // of the context that was used last
  std::string named_chip;                     // given to PlatformAscendCManager
  const std::string &Chip() const { return context_chip != nullptr ? *context_chip : named_chip; }
};
// A library that a program loads is pointed at the program's line.
inline Line *&LineInUse() {
  static Line *line = new Line();
  return line;
}
inline Line &TheLine() { return *LineInUse(); }

inline void Send(const Json &message) {
  std::fprintf(TheLine().out, "%s\n", message.text.c_str());
  std::fflush(TheLine().out);
}

// Ends the running function. The notebook reports the cause; a program gets an exception, which fails one test.
[[noreturn]] inline void Stop(const std::string &why) {
  if (!TheLine().in_worker) throw std::runtime_error(why);
  Send(Row({"stop", why}));
  std::fgetc(TheLine().in);  // until the supervisor ends this process
  std::_Exit(0);
}

inline void ReadInto(void *to, size_t count) {
  if (count == 0 || std::fread(to, 1, count, TheLine().in) == count) return;
  if (TheLine().in_worker) std::_Exit(0);  // the notebook has gone
  Stop("The Python that answers for tilekit has ended.");
}
inline int64_t ReadWord() {
  int64_t word = 0;
  ReadInto(&word, sizeof word);
  return word;
}
inline std::string ReadBytes() {
  std::string bytes(static_cast<size_t>(ReadWord()), '\0');
  ReadInto(&bytes[0], bytes.size());
  return bytes;
}
inline std::vector<int64_t> ReadWords(int64_t count) {
  std::vector<int64_t> words(static_cast<size_t>(count));
  ReadInto(words.data(), words.size() * sizeof(int64_t));
  return words;
}
inline std::vector<int64_t> ReadWords() { return ReadWords(ReadWord()); }

// Calls a function of tilekit.ascendc. If that refuses, a worker is ended, and a program is sent the cause.
struct Answer {
  std::vector<int64_t> numbers;
  std::string bytes;
};
inline Answer Ask(const char *kind, const char *name, const Json &arguments) {
  Line &line = TheLine();
  const std::lock_guard<std::recursive_mutex> turn(line.turn);
  if (line.out == nullptr) {
    if (line.start == nullptr) Stop("tilekit cannot answer this program. Build it with $(tilekit cxx-flags).");
    line.start(line);
  }
  Json question = Row({"ask", kind, name, arguments});
  Send(line.in_worker ? question : question.Add(line.Chip().empty() ? Json() : Json(line.Chip())));
  const int64_t count = ReadWord();
  if (count < 0) Stop(ReadBytes());
  Answer answer;
  answer.numbers = ReadWords(count);
  answer.bytes = ReadBytes();
  return answer;
}

}  // namespace tilekit_host
