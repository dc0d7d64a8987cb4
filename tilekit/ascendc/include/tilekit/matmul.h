// The matmul tilers. Each object stands for one in tilekit.ascendc, and passes every call on to it.
#pragma once

#include "tmp_sizes.h"

namespace matmul_tiling {

// An enum whose members reach Python by name.
#define TILEKIT_NAMED_ENUM(Name, ...)                                   \
  enum class Name : int32_t { __VA_ARGS__ };                            \
  inline tilekit_host::Json TkName(Name value) { return tilekit_host::Row({#Name, #__VA_ARGS__, value}); }

TILEKIT_NAMED_ENUM(TPosition, GM, A1, A2, B1, B2, C1, C2, CO1, CO2, VECIN, VECOUT, VECCALC, LCM = 11, SPM,
                   SHM = 12, TSCM, MAX)
TILEKIT_NAMED_ENUM(CubeFormat, ND, NZ, ZN, ZZ, NN, ND_ALIGN, SCALAR, VECTOR, ROW_MAJOR = 0, COLUMN_MAJOR = 8)
TILEKIT_NAMED_ENUM(MatrixTraverse, NOSET, FIRSTM, FIRSTN)
TILEKIT_NAMED_ENUM(MatrixMadType, NORMAL, HF32, MXMODE)
TILEKIT_NAMED_ENUM(DequantType, SCALAR, TENSOR)
TILEKIT_NAMED_ENUM(ScheduleType, INNER_PRODUCT, OUTER_PRODUCT, N_BUFFER_33)

// The values are those of ge::DataType, from which sources cast.
#define TILEKIT_EACH(name, value, bits) DT_##name = value,
enum class DataType : int32_t { TILEKIT_GE_TYPES(TILEKIT_EACH) DT_BFLOAT16 = 27 };
#undef TILEKIT_EACH
inline tilekit_host::Json TkName(DataType type) { return tilekit_host::Row({"DataType", "", type}); }

constexpr int32_t UINT8_BYTES = 1, INT8_BYTES = 1, FP16_BYTES = 2, FP32_BYTES = 4, C0_SIZE = 16, C0_BYTE_SIZE = 32;

struct PlatformInfo {
  platform_ascendc::SocVersion socVersion;
  uint64_t l1Size, l0CSize, ubSize, l0ASize, l0BSize;
};

struct MatmulConfigParams {
  MatmulConfigParams(int32_t type = 1, bool cache = false, ScheduleType schedule = ScheduleType::INNER_PRODUCT,
                     MatrixTraverse order = MatrixTraverse::NOSET, bool convert = false)
      : mmConfigType(type), enableL1CacheUB(cache), scheduleType(schedule), traverse(order), enVecND2NZ(convert) {}
  int32_t mmConfigType;
  bool enableL1CacheUB;
  ScheduleType scheduleType;
  MatrixTraverse traverse;
  bool enVecND2NZ;
};

class MatmulApiTilingBase {
 public:
  virtual ~MatmulApiTilingBase() {}
#define TILEKIT_PASS(...) { return static_cast<int32_t>(Call(__func__, {__VA_ARGS__}).numbers.at(0)); }
  int32_t SetAType(TPosition at, CubeFormat format, DataType type, bool transposed = false)
      TILEKIT_PASS(TkName(at), TkName(format), TkName(type), transposed)
  int32_t SetBType(TPosition at, CubeFormat format, DataType type, bool transposed = false)
      TILEKIT_PASS(TkName(at), TkName(format), TkName(type), transposed)
  int32_t SetCType(TPosition at, CubeFormat format, DataType type)
      TILEKIT_PASS(TkName(at), TkName(format), TkName(type))
  int32_t SetBiasType(TPosition at, CubeFormat format, DataType type)
      TILEKIT_PASS(TkName(at), TkName(format), TkName(type))
  int32_t SetScaleAType(TPosition at, CubeFormat format, bool transposed = false)
      TILEKIT_PASS(TkName(at), TkName(format), transposed)
  int32_t SetScaleBType(TPosition at, CubeFormat format, bool transposed = true)
      TILEKIT_PASS(TkName(at), TkName(format), transposed)
  int32_t SetShape(int32_t m, int32_t n, int32_t k) TILEKIT_PASS(m, n, k)
  int32_t SetOrgShape(int32_t m, int32_t n, int32_t k) TILEKIT_PASS(m, n, k)
  int32_t SetOrgShape(int32_t m, int32_t n, int32_t ka, int32_t kb) TILEKIT_PASS(m, n, ka, kb)
  int32_t EnableBias(bool on = false) TILEKIT_PASS(on)
  int32_t SetBias(bool on = false) TILEKIT_PASS(on)
  int32_t SetFixSplit(int32_t m = -1, int32_t n = -1, int32_t k = -1) TILEKIT_PASS(m, n, k)
  int32_t SetBufferSpace(int32_t l1 = -1, int32_t l0c = -1, int32_t ub = -1, int32_t bt = -1)
      TILEKIT_PASS(l1, l0c, ub, bt)
  int32_t SetTraverse(MatrixTraverse order) TILEKIT_PASS(TkName(order))
  int32_t SetSplitRange(int32_t maxM = -1, int32_t maxN = -1, int32_t maxK = -1, int32_t minM = -1,
                        int32_t minN = -1, int32_t minK = -1) TILEKIT_PASS(maxM, maxN, maxK, minM, minN, minK)
  int32_t SetDoubleBuffer(bool a, bool b, bool c, bool bias, bool toNz = true, bool toNd = true)
      TILEKIT_PASS(a, b, c, bias, toNz, toNd)
  int32_t SetALayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d) TILEKIT_PASS(b, s, n, g, d)
  int32_t SetBLayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d) TILEKIT_PASS(b, s, n, g, d)
  int32_t SetCLayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d) TILEKIT_PASS(b, s, n, g, d)
  int32_t SetBatchNum(int32_t batch) TILEKIT_PASS(batch)
  int32_t SetBatchInfoForNormal(int32_t batchA, int32_t batchB, int32_t m, int32_t n, int32_t k)
      TILEKIT_PASS(batchA, batchB, m, n, k)
  int32_t SetDequantType(DequantType type) TILEKIT_PASS(TkName(type))
  int32_t SetMadType(MatrixMadType type) TILEKIT_PASS(TkName(type))
  int32_t SetSparse(bool on = false) TILEKIT_PASS(on)
  int32_t SetMatmulConfigParams(int32_t type = 1, bool cache = false,
                                ScheduleType schedule = ScheduleType::INNER_PRODUCT,
                                MatrixTraverse order = MatrixTraverse::NOSET, bool convert = false)
      TILEKIT_PASS(type, cache, TkName(schedule), TkName(order), convert)
  void SetMatmulConfigParams(const MatmulConfigParams &set) {
    SetMatmulConfigParams(set.mmConfigType, set.enableL1CacheUB, set.scheduleType, set.traverse, set.enVecND2NZ);
  }
  int32_t GetBaseM() const TILEKIT_PASS()
  int32_t GetBaseN() const TILEKIT_PASS()
  int32_t GetBaseK() const TILEKIT_PASS()
  int64_t GetTiling(optiling::TCubeTiling &tiling) { return Solve(tiling); }
  int64_t GetTiling(AscendC::tiling::TCubeTiling &tiling) { return Solve(tiling); }

 protected:
  MatmulApiTilingBase(const char *kind, const tilekit_host::Json &platform)
      : id_(tilekit_host::Ask("new tiler", kind, tilekit_host::Row({platform})).numbers.at(0)) {}
  tilekit_host::Answer Call(const char *name, std::initializer_list<tilekit_host::Json> arguments) const {
    return tilekit_host::Ask("tiler", name, tilekit_host::Row({id_, tilekit_host::Row(arguments)}));
  }
  int32_t Three(const char *name, int32_t &first, int32_t &second, int32_t &third) const {
    const std::vector<int64_t> numbers = Call(name, {}).numbers;
    if (numbers.size() != 3) return -1;
    first = numbers[0], second = numbers[1], third = numbers[2];
    return 0;
  }

 private:
  template <typename Struct>
  int64_t Solve(Struct &tiling) {
    const tilekit_host::Answer answer = Call("GetTiling", {});
    tilekit_host::Fill(tiling, answer.bytes);
    return answer.numbers.at(0);
  }
  int64_t id_;
};

#define TILEKIT_TILER(Name)                                                                                    \
  Name() : MatmulApiTilingBase(#Name, tilekit_host::Json()) {}                                                 \
  explicit Name(const platform_ascendc::PlatformAscendC &platform)                                             \
      : MatmulApiTilingBase(#Name, platform.TkDescribe()) {}                                                   \
  explicit Name(const PlatformInfo &sizes)                                                                     \
      : MatmulApiTilingBase(#Name, tilekit_host::Row({sizes.socVersion, sizes.l1Size, sizes.l0CSize,           \
                                                      sizes.ubSize, sizes.l0ASize, sizes.l0BSize})) {}

class MatmulApiTiling : public MatmulApiTilingBase {
 public:
  TILEKIT_TILER(MatmulApiTiling)
};

class BatchMatmulTiling : public MatmulApiTilingBase {
 public:
  TILEKIT_TILER(BatchMatmulTiling)
};

class MultiCoreMatmulTiling : public MatmulApiTilingBase {
 public:
  TILEKIT_TILER(MultiCoreMatmulTiling)
  int32_t SetDim(int32_t cores) TILEKIT_PASS(cores)
  int32_t SetSingleShape(int32_t m = -1, int32_t n = -1, int32_t k = -1) TILEKIT_PASS(m, n, k)
  int32_t SetSingleRange(int32_t maxM = -1, int32_t maxN = -1, int32_t maxK = -1, int32_t minM = -1,
                         int32_t minN = -1, int32_t minK = -1) TILEKIT_PASS(maxM, maxN, maxK, minM, minN, minK)
  int32_t SetAlignSplit(int32_t m, int32_t n, int32_t k) TILEKIT_PASS(m, n, k)
  int32_t EnableMultiCoreSplitK(bool on) TILEKIT_PASS(on)
  int32_t SetSplitK(bool on) TILEKIT_PASS(on)
  int32_t GetSingleShape(int32_t &m, int32_t &n, int32_t &k) { return Three(__func__, m, n, k); }
  int32_t GetCoreNum(int32_t &cores, int32_t &m, int32_t &n) { return Three(__func__, cores, m, n); }
};
#undef TILEKIT_PASS

}  // namespace matmul_tiling
