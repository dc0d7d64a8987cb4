// The logging and checking macros of production sources. A source's own definitions take precedence.
// As in CANN, ASCEND_GLOBAL_LOG_LEVEL=0 shows debug lines and 1 shows info lines.
#pragma once

#include "context.h"

namespace tilekit_host {

inline bool Logs(int level) {
  static const char *const asked = std::getenv("ASCEND_GLOBAL_LOG_LEVEL");
  return level >= (asked == nullptr ? 2 : std::min(3, std::atoi(asked)));
}
inline std::string Subject(const std::string &name) { return name; }
inline std::string Subject(const char *name) { return name == nullptr ? "nil" : name; }
inline std::string Subject(const gert::ExtendedKernelContext *context) {
  return context == nullptr ? "nil" : context->GetNodeName();
}
inline std::string Subject(std::nullptr_t) { return "nil"; }
inline std::string Subject(int module) { return std::to_string(module); }

inline void Log(int level, const std::string &subject, const char *format, ...) {
  static const char *const names[] = {"DEBUG", "INFO", "WARNING", "ERROR"};
  va_list values;
  va_start(values, format);
  std::fprintf(stderr, "[%s] %s: ", names[level], subject.c_str());
  std::vfprintf(stderr, format, values);
  if (*format == 0 || format[std::strlen(format) - 1] != '\n') std::fputc('\n', stderr);
  va_end(values);
}
inline void Log(int level, const std::string &subject, const std::string &text) {
  Log(level, subject, "%s", text.c_str());
}
inline void Log(int level, const std::string &text) { Log(level, "OP", text); }  // a message with no subject

}  // namespace tilekit_host

#define TILEKIT_LOG(level, subject, ...) \
  (::tilekit_host::Logs(level) ? ::tilekit_host::Log(level, ::tilekit_host::Subject(subject), ##__VA_ARGS__) : void())

#ifndef OP_LOGD
#define OP_LOGD(subject, ...) TILEKIT_LOG(0, subject, ##__VA_ARGS__)
#endif
#ifndef OP_LOGI
#define OP_LOGI(subject, ...) TILEKIT_LOG(1, subject, ##__VA_ARGS__)
#endif
#ifndef OP_LOGW
#define OP_LOGW(subject, ...) TILEKIT_LOG(2, subject, ##__VA_ARGS__)
#endif
#ifndef OP_LOGE
#define OP_LOGE(subject, ...) TILEKIT_LOG(3, subject, ##__VA_ARGS__)
#endif
#ifndef OP_CHECK_IF
#define OP_CHECK_IF(condition, log, statement) \
  do {                                         \
    if (condition) {                           \
      log;                                     \
      statement;                               \
    }                                          \
  } while (0)
#endif
#ifndef OP_CHECK_NULL_WITH_CONTEXT
#define OP_CHECK_NULL_WITH_CONTEXT(context, pointer)           \
  if ((pointer) == nullptr) {                                  \
    TILEKIT_LOG(3, context, "%s is nullptr!", #pointer);       \
    return ::ge::GRAPH_FAILED;                                 \
  }
#endif
