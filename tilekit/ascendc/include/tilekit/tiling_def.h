// The macros that declare a tiling struct. Fields lie in order, each at a multiple of its element size; a nested
// struct lies at a multiple of 8, and so does the end.
#pragma once

#include "context.h"

namespace optiling {

class TilingDef {
 public:
  size_t GetDataSize() const { return (tk_size_ + 7) / 8 * 8; }
  void SaveToBuffer(void *to, size_t capacity) const {
    tilekit_host::Saved &saved = tilekit_host::TheSaved();
    if (capacity < GetDataSize()) {
      if (saved.Holds(to)) saved.refused = saved.Offset(to) + GetDataSize();
      std::fprintf(stderr, "[ERROR] SaveToBuffer: %s takes %zu B, and the capacity is %zu B.\n", tk_name_,
                   GetDataSize(), capacity);
      return;
    }
    TkStore(static_cast<uint8_t *>(to));
    TkNote(to);
  }
  // From here on, setters write straight to `at`.
  void SetDataPtr(void *at) {
    TkAttach(static_cast<uint8_t *>(at));
    TkNote(at);
  }

  // Names from here on are tilekit's own. The prefix keeps them clear of users' fields.
  void TkLoad(const std::string &bytes) { std::memcpy(TkAt(0), bytes.data(), std::min(bytes.size(), tk_size_)); }
  tilekit_host::Json TkBytes() const { return tilekit_host::Hex(TkAt(0), tk_size_); }
  tilekit_host::Json TkDescribe(size_t offset) const {
    tilekit_host::Json fields = tilekit_host::Row();
    for (const TkField &field : tk_fields_) {
      fields.Add(field.nested != 0 ? tilekit_host::Row({field.name, TkNested(field).TkDescribe(field.offset)})
                                   : tilekit_host::Row({field.name, field.offset, std::string(1, field.kind),
                                                        field.width, field.count}));
    }
    return tilekit_host::Row({offset, tk_name_, GetDataSize(), fields});
  }

 protected:
  explicit TilingDef(const char *name) : tk_name_(name) {}
  uint8_t *TkAt(size_t offset) const { return (tk_outside_ != nullptr ? tk_outside_ : tk_own_.data()) + offset; }
  // `count` is -1 for a scalar.
  template <typename T>
  size_t TkAdd(const char *name, int64_t count) {
    const char kind = std::is_floating_point<T>::value ? 'f' : std::is_same<T, bool>::value ? 'b'
                      : std::is_signed<T>::value       ? 'i' : 'u';
    const size_t offset = TkGrow(sizeof(T), sizeof(T) * (count < 0 ? 1 : count));
    tk_fields_.push_back(TkField{name, offset, kind, sizeof(T), count, 0});
    return offset;
  }
  size_t TkNest(const char *name, const TilingDef &member) {
    const size_t offset = TkGrow(8, member.GetDataSize());
    const ptrdiff_t distance = reinterpret_cast<const char *>(&member) - reinterpret_cast<const char *>(this);
    tk_fields_.push_back(TkField{name, offset, 's', 0, -1, distance});
    return offset;
  }

 private:
  struct TkField {
    const char *name;
    size_t offset;
    char kind;
    size_t width;
    int64_t count;
    ptrdiff_t nested;  // how far the member lies from `this`, which stays true in a copy
  };
  TilingDef &TkNested(const TkField &field) const {
    return *reinterpret_cast<TilingDef *>(const_cast<char *>(reinterpret_cast<const char *>(this)) + field.nested);
  }
  size_t TkGrow(size_t alignment, size_t bytes) {
    tk_size_ = (tk_size_ + alignment - 1) / alignment * alignment + bytes;
    tk_own_.resize(GetDataSize());
    return tk_size_ - bytes;
  }
  void TkStore(uint8_t *to) const {
    if (tk_size_ > 0) std::memmove(to, TkAt(0), GetDataSize());
    for (const TkField &field : tk_fields_) {
      if (field.nested != 0) TkNested(field).TkStore(to + field.offset);
    }
  }
  void TkAttach(uint8_t *at) {
    tk_outside_ = at;
    for (const TkField &field : tk_fields_) {
      if (field.nested != 0) TkNested(field).TkAttach(at == nullptr ? at : at + field.offset);
    }
  }
  void TkNote(const void *at) const {
    tilekit_host::Saved &saved = tilekit_host::TheSaved();
    if (saved.Holds(at)) saved.structs.Add(TkDescribe(saved.Offset(at)));
  }

  const char *tk_name_;
  size_t tk_size_ = 0;
  std::vector<TkField> tk_fields_;
  mutable std::vector<uint8_t> tk_own_;
  uint8_t *tk_outside_ = nullptr;
};

}  // namespace optiling

// Operators in one folder often give different structs one name. Inlining keeps the linker from merging them.
#define TILEKIT_INLINE __attribute__((always_inline))

#define BEGIN_TILING_DATA_DEF(Name)                                                                \
  class Name : public ::optiling::TilingDef {                                                      \
   public:                                                                                         \
    TILEKIT_INLINE Name() : ::optiling::TilingDef(#Name) {}                                        \
    TILEKIT_INLINE explicit Name(void *at) : ::optiling::TilingDef(#Name) { SetDataPtr(at); }      \
    TILEKIT_INLINE Name(const Name &) = default;                                                   \
    TILEKIT_INLINE Name &operator=(const Name &) = default;                                        \
    TILEKIT_INLINE ~Name() {}

#define TILING_DATA_FIELD_DEF(Type, field)                                                         \
 public:                                                                                           \
  TILEKIT_INLINE void set_##field(Type tk_value) {                                                 \
    std::memcpy(TkAt(tk_at_##field), &tk_value, sizeof(Type));                                     \
  }                                                                                                \
  TILEKIT_INLINE Type get_##field() const { return *reinterpret_cast<Type *>(TkAt(tk_at_##field)); } \
  size_t tk_at_##field = TkAdd<Type>(#field, -1);

#define TILING_DATA_FIELD_DEF_ARR(Type, count, field)                                              \
 public:                                                                                           \
  TILEKIT_INLINE void set_##field(const Type *tk_values) {                                         \
    if (tk_values != nullptr) std::memmove(TkAt(tk_at_##field), tk_values, sizeof(Type) * (count)); \
  }                                                                                                \
  TILEKIT_INLINE Type *get_##field() const { return reinterpret_cast<Type *>(TkAt(tk_at_##field)); } \
  size_t tk_at_##field = TkAdd<Type>(#field, (count));

#define TILING_DATA_FIELD_DEF_STRUCT(Struct, field) \
 public:                                            \
  Struct field;                                     \
  size_t tk_at_##field = TkNest(#field, field);

#define END_TILING_DATA_DEF };

// The struct that a call saves names its own fields, so this has nothing to record.
#define REGISTER_TILING_DATA_CLASS(OpType, Name) static_assert(sizeof(Name) > 0, #OpType);
