// Tiling keys made of template arguments. From the low bits up, each declared argument takes: 8 bits for a dtype or
// format (its value), 1 for a bool, and its stated width for an integer (its position among the declared values).
#pragma once

#include "host.h"

namespace tilekit_host {

struct KeyPart {
  int bits;
  bool by_position;
  std::vector<int64_t> values;
};

// `values` starts with the form: 0 for a count and that many ranges, 1 for a list, 2 for ranges and then a list.
inline KeyPart IntegerPart(int bits, const std::vector<int64_t> &values) {
  KeyPart part{bits, true, {}};
  size_t next = values.at(0) == 1 ? 1 : 2;
  for (int64_t ranges = values[0] == 1 ? 0 : values.at(1); ranges > 0; --ranges, next += 2) {
    for (int64_t value = values.at(next); value <= values.at(next + 1); ++value) part.values.push_back(value);
  }
  part.values.insert(part.values.end(), values.begin() + next, values.end());
  return part;
}
template <typename... Values>
std::vector<int64_t> Words(Values... values) {
  return {static_cast<int64_t>(values)...};
}
inline uint64_t TilingKey(const std::vector<KeyPart> &parts, const std::vector<int64_t> &chosen) {
  if (parts.size() != chosen.size()) Stop("The tiling key has another number of arguments than were declared.");
  uint64_t key = 0;
  int shift = 0;
  for (size_t i = 0; i < parts.size(); shift += parts[i++].bits) {
    const std::vector<int64_t> &values = parts[i].values;
    const auto found = std::find(values.begin(), values.end(), chosen[i]);
    if (found == values.end()) Stop("An argument of the tiling key is not among its declared values.");
    key |= static_cast<uint64_t>(parts[i].by_position ? found - values.begin() : chosen[i]) << shift;
  }
  return key;
}

}  // namespace tilekit_host

#define TILEKIT_EACH(name, value, bits) C_DT_##name = value,
enum { TILEKIT_GE_TYPES(TILEKIT_EACH) };
#undef TILEKIT_EACH
#define TILEKIT_EACH(name, value) C_FORMAT_##name = value,
enum { TILEKIT_GE_FORMATS(TILEKIT_EACH) };
#undef TILEKIT_EACH
enum { ASCENDC_TPL_UI_RANGE, ASCENDC_TPL_UI_LIST, ASCENDC_TPL_UI_MIX };
enum { ASCENDC_TPL_1_BW = 1, ASCENDC_TPL_2_BW = 2, ASCENDC_TPL_4_BW = 4, ASCENDC_TPL_8_BW = 8 };

#define ASCENDC_TPL_INPUT(index) -1
#define ASCENDC_TPL_OUTPUT(index) -1
#define ASCENDC_TPL_DTYPE_DECL(name, ...) ::tilekit_host::KeyPart{8, false, ::tilekit_host::Words(__VA_ARGS__)}
#define ASCENDC_TPL_DATATYPE_DECL ASCENDC_TPL_DTYPE_DECL
#define ASCENDC_TPL_FORMAT_DECL ASCENDC_TPL_DTYPE_DECL
#define ASCENDC_TPL_BOOL_DECL(name, ...) ::tilekit_host::KeyPart{1, false, ::tilekit_host::Words(__VA_ARGS__)}
#define ASCENDC_TPL_UINT_DECL(name, bits, ...) ::tilekit_host::IntegerPart(bits, ::tilekit_host::Words(__VA_ARGS__))
#define ASCENDC_TPL_ARGS_DECL(OpType, ...) static const std::vector<::tilekit_host::KeyPart> tk_key_parts{__VA_ARGS__};
#define ASCENDC_TPL_SEL(...)  // which kernels to build
#define GET_TPL_TILING_KEY(...) ::tilekit_host::TilingKey(tk_key_parts, ::tilekit_host::Words(__VA_ARGS__))
#define ASCENDC_TPL_SEL_PARAM(context, ...) (context)->SetTilingKey(GET_TPL_TILING_KEY(__VA_ARGS__))
