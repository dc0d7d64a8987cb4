// CANN's low-level log calls, on which projects build their own macros.
#pragma once

#include "log.h"

#define DLOG_DEBUG 0
#define DLOG_INFO 1
#define DLOG_WARN 2
#define DLOG_ERROR 3
#define DLOG_TYPE_DEBUG 0
enum { ASCENDCKERNEL = 57 };
#ifndef OP
enum { OP = 63 };
#endif

inline int32_t CheckLogLevel(int32_t, int32_t level) { return tilekit_host::Logs(level); }
inline int32_t AlogCheckDebugLevel(uint32_t, int32_t level) { return tilekit_host::Logs(level); }
#define dlog_debug(module, ...) TILEKIT_LOG(0, "OP", __VA_ARGS__)
#define dlog_info(module, ...) TILEKIT_LOG(1, "OP", __VA_ARGS__)
#define dlog_warn(module, ...) TILEKIT_LOG(2, "OP", __VA_ARGS__)
#define dlog_error(module, ...) TILEKIT_LOG(3, "OP", __VA_ARGS__)
#define DlogRecord(module, level, ...) TILEKIT_LOG(std::min<int>(level, 3), "OP", __VA_ARGS__)
#define DlogSub(module, part, level, ...) TILEKIT_LOG(std::min<int>(level, 3), part, __VA_ARGS__)
#define AlogRecord(module, type, level, ...) DlogRecord(module, level, __VA_ARGS__)
#define OpLogSub(module, level, subject, ...) TILEKIT_LOG(std::min<int>(level, 3), subject, __VA_ARGS__)

// CANN's error manager keeps these for the framework to show.
#define REPORT_INNER_ERR_MSG(code, ...) TILEKIT_LOG(3, code, __VA_ARGS__)
#define REPORT_INNER_ERROR(code, ...) TILEKIT_LOG(3, code, __VA_ARGS__)
#define REPORT_CALL_ERROR(code, ...) TILEKIT_LOG(3, code, __VA_ARGS__)
#define REPORT_PREDEFINED_ERR_MSG(code, ...) TILEKIT_LOG(3, code, "%s", #__VA_ARGS__)
#define REPORT_INPUT_ERROR(code, ...) TILEKIT_LOG(3, code, "%s", #__VA_ARGS__)

// The build scripts of the vendor's operator repositories define these for their log headers.
#ifndef OPS_UTILS_LOG_SUB_MOD_NAME
#define OPS_UTILS_LOG_SUB_MOD_NAME "OP_TILING"
#endif
#ifndef OPS_UTILS_LOG_PACKAGE_TYPE
#define OPS_UTILS_LOG_PACKAGE_TYPE ""
#endif
