// REG_OP declares an operator to the graph engine. Tiling needs none of it, so a prototype only has to compile.
#pragma once

#include "host.h"

namespace tilekit_host {

// Each macro of a prototype is written after a dot, and becomes a call of Part.
struct Prototype {
  constexpr Prototype Part() const { return *this; }
};

}  // namespace tilekit_host

#define REG_OP(OpType) \
  static constexpr auto TILEKIT_JOIN(tk_prototype_, __COUNTER__) __attribute__((unused)) = ::tilekit_host::Prototype()
#define INPUT(...) Part()
#define OPTIONAL_INPUT(...) Part()
#define DYNAMIC_INPUT(...) Part()
#define OUTPUT(...) Part()
#define DYNAMIC_OUTPUT(...) Part()
#define ATTR(...) Part()
#define REQUIRED_ATTR(...) Part()
#define DATATYPE(...) Part()
#define GRAPH(...) Part()
#define DYNAMIC_GRAPH(...) Part()
#define OP_END_FACTORY_REG(OpType) Part();
