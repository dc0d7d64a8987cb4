// A node's attributes. CANN finds one by position and does not check its type; here a misread stops the function.
#pragma once

#include "values.h"
#include "wire.h"

namespace tilekit_host {

// kNumber is an integer that no OpDef declares, which may have been meant as a float.
enum AttrKind : char { kInt = 'i', kFloat = 'f', kBool = 'b', kString = 's', kNumber = 'n', kOther = '?' };

// How a function asks for an attribute: the depth of its lists, and the kind and width of an element.
struct Reading {
  int depth;
  AttrKind kind;
  size_t width;  // 0 for a list that does not say
};
template <typename T>
struct ReadingOf {
  static Reading Get() {
    const AttrKind kind = std::is_same<T, bool>::value       ? kBool
                          : std::is_same<T, char>::value     ? kString
                          : std::is_floating_point<T>::value ? kFloat
                          : std::is_integral<T>::value || std::is_enum<T>::value ? kInt : kOther;
    return {0, kind, sizeof(T)};
  }
};
template <typename T>
struct ReadingOf<gert::TypedContinuousVector<T>> {
  static Reading Get() { return {1, ReadingOf<T>::Get().kind, sizeof(T)}; }
};
template <> struct ReadingOf<gert::ContinuousVector> { static Reading Get() { return {1, kOther, 0}; } };
template <> struct ReadingOf<gert::ContinuousVectorVector> { static Reading Get() { return {2, kOther, 0}; } };

class Attr {
 public:
  explicit Attr(int depth, AttrKind kind = kOther) : kind(kind), depth_(depth) {}
  Attr(const Attr &) = delete;  // its vectors point into it

  // A scalar or a list is one row.
  void AddRow(const std::string &bytes, size_t count) {
    blocks_.push_back(bytes + std::string(sizeof(int64_t), '\0'));  // ends a string, and widens a bool
    table_.rows.emplace_back(&blocks_.back()[0], count);
  }

  const void *Read(size_t index, const Reading &as) {
    static const gert::ContinuousVectorVector no_rows;
    if (depth_ == 1 && as.depth > 0 && table_.rows[0].GetSize() == 0) {  // an empty list suits every list type
      return as.depth == 2 ? static_cast<const void *>(&no_rows) : &table_.rows[0];
    }
    if (kind == kNumber && as.kind == kFloat && as.depth == depth_) return AsFloats().Read(index, as);
    if (as.depth != depth_ || (as.width != 0 && !Suits(as))) {
      Stop("Attribute " + std::to_string(index) + " is " + Describe({depth_, kind, Width()}) +
           ", which the vendor's library would misread as " + Describe(as) +
           ". Attributes are read by position: check the index and the type.");
    }
    return depth_ == 0 ? table_.rows[0].GetData() : depth_ == 1 ? static_cast<const void *>(&table_.rows[0]) : &table_;
  }

  AttrKind kind;

 private:
  bool IsInteger() const { return kind == kInt || kind == kNumber; }
  size_t Width() const { return IsInteger() ? sizeof(int64_t) : kind == kFloat ? sizeof(float) : 1; }
  static int64_t At(const gert::ContinuousVector &row, size_t i) { return static_cast<const int64_t *>(row.GetData())[i]; }

  // Sources often read one integer through a narrower type, which is right as long as the value fits.
  bool Suits(const Reading &as) const {
    if (as.width == Width() && (as.kind == kind || (as.kind == kInt && IsInteger()))) return true;
    if (depth_ > 0 || !(IsInteger() || kind == kBool)) return false;
    const int64_t value = At(table_.rows[0], 0);
    if (as.kind == kBool) return value == 0 || value == 1;
    if (as.kind != kInt || as.width > sizeof value) return false;
    const int64_t values = as.width == sizeof value ? INT64_MAX : int64_t(1) << 8 * as.width;
    return -values / 2 <= value && value < values;
  }

  Attr &AsFloats() {
    if (floats_ != nullptr) return *floats_;
    floats_.reset(new Attr(depth_, kFloat));
    for (const gert::ContinuousVector &row : table_.rows) {
      std::string bytes;
      for (size_t i = 0; i < row.GetSize(); ++i) {
        const float value = static_cast<float>(At(row, i));
        bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
      }
      floats_->AddRow(bytes, row.GetSize());
    }
    return *floats_;
  }

  static std::string Describe(const Reading &what) {
    const std::string bits = std::to_string(8 * what.width);
    const std::string element = what.kind == kInt || what.kind == kNumber ? "int" + bits
                                : what.kind == kFloat                     ? "float" + bits
                                : what.kind == kBool                      ? "bool"
                                : what.kind == kString                    ? "string" : "";
    if (what.depth == 0) return element.empty() ? "another type" : (element[0] == 'i' ? "an " : "a ") + element;
    return (what.depth == 1 ? "a list" : "a list of lists") + (element.empty() ? "" : " of " + element);
  }

  int depth_;
  std::list<std::string> blocks_;
  gert::ContinuousVectorVector table_;
  std::unique_ptr<Attr> floats_;
};

}  // namespace tilekit_host

namespace gert {

class RuntimeAttrs {
 public:
  template <typename T>
  const T *GetAttrPointer(size_t index) const {
    if (index >= items.size() || items[index] == nullptr) return nullptr;
    using Reading = tilekit_host::ReadingOf<typename std::remove_cv<T>::type>;
    return static_cast<const T *>(items[index]->Read(index, Reading::Get()));
  }
  const int64_t *GetInt(size_t index) const { return GetAttrPointer<int64_t>(index); }
  const float *GetFloat(size_t index) const { return GetAttrPointer<float>(index); }
  const bool *GetBool(size_t index) const { return GetAttrPointer<bool>(index); }
  const char *GetStr(size_t index) const { return GetAttrPointer<char>(index); }
  const TypedContinuousVector<int64_t> *GetListInt(size_t index) const {
    return GetAttrPointer<TypedContinuousVector<int64_t>>(index);
  }
  const TypedContinuousVector<float> *GetListFloat(size_t index) const {
    return GetAttrPointer<TypedContinuousVector<float>>(index);
  }
  const ContinuousVectorVector *GetListListInt(size_t index) const {
    return GetAttrPointer<ContinuousVectorVector>(index);
  }
  const ContinuousVectorVector *GetListListFloat(size_t index) const { return GetListListInt(index); }
  size_t GetAttrNum() const { return items.size(); }

  std::vector<std::shared_ptr<tilekit_host::Attr>> items;
};

}  // namespace gert
