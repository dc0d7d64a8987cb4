// CANN's low-level log calls, on which projects build their own macros.
#pragma once

#include "host.h"

#define DLOG_DEBUG 0
#define DLOG_INFO 1
#define DLOG_WARN 2
#define DLOG_ERROR 3
#define DLOG_TYPE_DEBUG 0
enum { ASCENDCKERNEL = 57, OP = 63 };

inline int32_t CheckLogLevel(int32_t, int32_t level) { return tilekit_host::Logs(level); }
inline int32_t AlogCheckDebugLevel(uint32_t, int32_t level) { return tilekit_host::Logs(level); }
#define dlog_debug(module, ...) TILEKIT_LOG(0, "OP", __VA_ARGS__)
#define dlog_info(module, ...) TILEKIT_LOG(1, "OP", __VA_ARGS__)
#define dlog_warn(module, ...) TILEKIT_LOG(2, "OP", __VA_ARGS__)
#define dlog_error(module, ...) TILEKIT_LOG(3, "OP", __VA_ARGS__)
#define DlogRecord(module, level, ...) TILEKIT_LOG(std::min<int>(level, 3), "OP", __VA_ARGS__)
#define DlogSub(module, part, level, ...) TILEKIT_LOG(std::min<int>(level, 3), part, __VA_ARGS__)
#define AlogRecord(module, type, level, ...) DlogRecord(module, level, __VA_ARGS__)
