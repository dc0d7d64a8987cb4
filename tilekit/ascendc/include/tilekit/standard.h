// The standard headers that tiling sources use without including, and the bounds-checked C functions.
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <climits>
#include <cmath>
#include <cstdarg>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <iostream>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <numeric>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#ifndef EOK
#define EOK 0
#endif
typedef int errno_t;

inline errno_t memmove_s(void *to, size_t room, const void *from, size_t count) {
  if (to == nullptr || from == nullptr) return 22;  // EINVAL
  if (count > room) return 34;                      // ERANGE
  std::memmove(to, from, count);
  return EOK;
}
inline errno_t memcpy_s(void *to, size_t room, const void *from, size_t count) {
  return memmove_s(to, room, from, count);
}
#ifndef __APPLE__  // its C library has this one
inline errno_t memset_s(void *to, size_t room, int value, size_t count) {
  if (to == nullptr) return 22;
  std::memset(to, value, std::min(room, count));
  return count > room ? 34 : EOK;
}
#endif
inline errno_t strncpy_s(char *to, size_t room, const char *from, size_t count) {
  if (to == nullptr || from == nullptr) return 22;
  const size_t length = strnlen(from, count);
  if (length >= room) return 34;
  std::memmove(to, from, length);
  to[length] = 0;
  return EOK;
}
inline errno_t strcpy_s(char *to, size_t room, const char *from) { return strncpy_s(to, room, from, room); }
inline int vsnprintf_s(char *to, size_t room, size_t count, const char *format, va_list values) {
  const size_t limit = count < room ? count + 1 : room;
  const int length = std::vsnprintf(to, limit, format, values);
  return length >= 0 && static_cast<size_t>(length) < limit ? length : -1;
}
template <typename... Values>
int snprintf_s(char *to, size_t room, size_t count, const char *format, Values... values) {
  const size_t limit = count < room ? count + 1 : room;
  const int length = std::snprintf(to, limit, format, values...);
  return length >= 0 && static_cast<size_t>(length) < limit ? length : -1;
}
template <typename... Values>
int sprintf_s(char *to, size_t room, const char *format, Values... values) {
  return snprintf_s(to, room, room, format, values...);
}
