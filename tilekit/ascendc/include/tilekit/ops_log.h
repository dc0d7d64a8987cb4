// The logging and checking macros of CANN's operator libraries. A source's own definitions take precedence.
#pragma once

#include "slog.h"

#ifndef OPS_LOG_E
#define OPS_LOG_D(subject, ...) TILEKIT_LOG(0, subject, ##__VA_ARGS__)
#define OPS_LOG_I(subject, ...) TILEKIT_LOG(1, subject, ##__VA_ARGS__)
#define OPS_LOG_W(subject, ...) TILEKIT_LOG(2, subject, ##__VA_ARGS__)
#define OPS_LOG_E(subject, ...) TILEKIT_LOG(3, subject, ##__VA_ARGS__)
#endif
#ifndef OP_LOGE_WITHOUT_REPORT
#define OP_LOGE_WITHOUT_REPORT(subject, ...) TILEKIT_LOG(3, subject, ##__VA_ARGS__)
#endif
#ifndef OPS_REPORT_VECTOR_INNER_ERR
#define OPS_REPORT_VECTOR_INNER_ERR(subject, ...) TILEKIT_LOG(3, subject, ##__VA_ARGS__)
#define OPS_REPORT_CUBE_INNER_ERR(subject, ...) TILEKIT_LOG(3, subject, ##__VA_ARGS__)
#endif
#ifndef VECTOR_INNER_ERR_REPORT_TILIING  // spelt so in CANN
#define VECTOR_INNER_ERR_REPORT_TILIING(subject, ...) TILEKIT_LOG(3, subject, ##__VA_ARGS__)
#endif
#ifndef CUBE_INNER_ERR_REPORT
#define CUBE_INNER_ERR_REPORT(subject, ...) TILEKIT_LOG(3, subject, ##__VA_ARGS__)
#endif
#ifndef OP_TILING_CHECK
#define OP_TILING_CHECK(condition, log, statement) OP_CHECK_IF(condition, log, statement)
#endif
#ifndef OPS_ERR_IF
#define OPS_ERR_IF(condition, log, statement) OP_CHECK_IF(condition, log, statement)
#endif
#ifndef OPS_CHECK
#define OPS_CHECK(condition, log, statement) OP_CHECK_IF(condition, log, statement)
#endif
#ifndef OP_CHECK
#define OP_CHECK(condition, log, statement) OP_CHECK_IF(condition, log, statement)
#endif
#ifndef OP_LOGE_IF
#define OP_LOGE_IF(condition, result, subject, ...) \
  OP_CHECK_IF(condition, TILEKIT_LOG(3, subject, ##__VA_ARGS__), return result)
#endif
#ifndef OPS_LOG_E_IF
#define OPS_LOG_E_IF(condition, subject, statement, ...) \
  OP_CHECK_IF(condition, TILEKIT_LOG(3, subject, ##__VA_ARGS__), statement)
#endif
#ifndef OPS_LOG_E_IF_NULL
#define OPS_LOG_E_IF_NULL(subject, pointer, statement)      \
  if ((pointer) == nullptr) {                               \
    TILEKIT_LOG(3, subject, "%s is nullptr!", #pointer);    \
    statement;                                              \
  }
#endif
#ifndef OPS_CHECK_NULL_WITH_CONTEXT
#define OPS_CHECK_NULL_WITH_CONTEXT(context, pointer) OP_CHECK_NULL_WITH_CONTEXT(context, pointer)
#endif
