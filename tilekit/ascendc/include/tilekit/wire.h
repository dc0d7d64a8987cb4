// The worker's line to Python. It reads 64-bit words and writes one JSON value a line (see native/wire.py).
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
  int64_t platform = 0;
  std::map<std::string, int64_t> remembered;
};
inline Line &TheLine() {
  static Line line;
  return line;
}

[[noreturn]] inline void Stop(const char *why) {
  std::fprintf(stderr, "%s\n", why);
  std::abort();
}

inline void Send(const Json &message) {
  FILE *out = TheLine().out;
  if (out == nullptr) Stop("tilekit answers platform and tiling queries only while it runs a tiling function.");
  std::fprintf(out, "%s\n", message.text.c_str());
  std::fflush(out);
}

inline void ReadInto(void *to, size_t count) {
  if (count > 0 && std::fread(to, 1, count, TheLine().in) != count) std::_Exit(0);  // Python has gone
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
inline std::vector<int64_t> ReadWords() {
  std::vector<int64_t> words(static_cast<size_t>(ReadWord()));
  ReadInto(words.data(), words.size() * sizeof(int64_t));
  return words;
}

// Calls a function of tilekit.ascendc. Python ends the worker instead of answering if that function refuses.
struct Answer {
  std::vector<int64_t> numbers;
  std::string bytes;
};
inline Answer Ask(const char *kind, const char *name, const Json &arguments) {
  Send(Row({"ask", kind, name, arguments}));
  Answer answer;
  answer.numbers = ReadWords();
  answer.bytes = ReadBytes();
  return answer;
}

}  // namespace tilekit_host
