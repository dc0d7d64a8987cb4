// The chip. Every figure comes from tilekit.ascendc.PlatformAscendC, and is remembered after the first question.
#pragma once

#include "wire.h"

namespace tilekit_host {

// `soc` is empty for the chip of the running context.
inline int64_t AskPlatform(const std::string &soc, const char *name, const Json &arguments = Row()) {
  Line &line = TheLine();
  const std::lock_guard<std::recursive_mutex> turn(line.turn);
  const std::string key = std::to_string(line.platform) + (soc.empty() ? line.Chip() : soc) + name + arguments.text;
  const auto known = line.remembered.find(key);
  if (known != line.remembered.end()) return known->second;
  if (line.remembered.size() > 65536) line.remembered.clear();
  const int64_t answer = Ask("platform", name, Row({soc, arguments})).numbers.at(0);
  return line.remembered[key] = answer;
}

}  // namespace tilekit_host

namespace fe {

enum class LocalMemType { L0_A, L0_B, L0_C, L1, L2, UB, HBM, RESERVED };

class PlatFormInfos {
 public:
  uint32_t GetCoreNum() const { return tilekit_host::AskPlatform(soc, "GetCoreNum"); }
  uint32_t GetCoreNumByType(const std::string &type) const {
    return tilekit_host::AskPlatform(soc, type == "VectorCore" ? "GetCoreNumAiv" : "GetCoreNumAic");
  }
  void GetLocalMemSize(LocalMemType memory, uint64_t &size) const {
    size = tilekit_host::AskPlatform(soc, "GetLocalMemSize", tilekit_host::Row({memory}));
  }
  bool GetPlatformRes(const std::string &section, const std::string &key, std::string &value) const {
    const tilekit_host::Answer answer =
        tilekit_host::Ask("platform", "GetPlatformRes", tilekit_host::Row({soc, tilekit_host::Row({section, key})}));
    if (!answer.bytes.empty()) value = answer.bytes;
    return !answer.bytes.empty();
  }
  bool GetPlatformResWithLock(const std::string &section, const std::string &key, std::string &value) const {
    return GetPlatformRes(section, key, value);
  }
  std::string soc;
};

// The older way to read the platform file, for the chip of the running context.
struct PlatformInfo {
  struct { std::string short_soc_version; } str_info;
  struct { uint32_t ai_core_cnt, vector_core_cnt; uint64_t l2_size; } soc_info;
  struct { uint64_t l0_a_size, l0_b_size, l0_c_size, l1_size, ub_size; } ai_core_spec;
};
struct OptionalInfo {
  std::string soc_version;
};
class PlatformInfoManager {
 public:
  static PlatformInfoManager &Instance() {
    static PlatformInfoManager manager;
    return manager;
  }
  uint32_t GetPlatformInfoWithOutSocVersion(PlatformInfo &info, OptionalInfo &optional) const {
    optional.soc_version = Text("SoC_version");
    info.str_info.short_soc_version = Text("Short_SoC_version");
    info.soc_info = {uint32_t(Number("ai_core_cnt")), uint32_t(Number("vector_core_cnt")), Number("l2_size")};
    info.ai_core_spec = {Number("l0_a_size"), Number("l0_b_size"), Number("l0_c_size"), Number("l1_size"),
                         Number("ub_size")};
    return 0;
  }

 private:
  static std::string Text(const char *key) {
    std::string value;
    PlatFormInfos().GetPlatformRes("", key, value);
    return value;
  }
  static uint64_t Number(const char *key) { return std::stoull(Text(key)); }
};

}  // namespace fe

enum class NpuArch : uint32_t {
  DAV_1001 = 1001, DAV_2002 = 2002, DAV_2102 = 2102, DAV_2201 = 2201, DAV_3002 = 3002, DAV_3003 = 3003,
  DAV_3004 = 3004, DAV_3102 = 3102, DAV_3113 = 3113, DAV_3510 = 3510, DAV_5102 = 5102, DAV_RESV = 0xFFFF
};

namespace platform_ascendc {

using ::NpuArch;
enum class CoreMemType { L0_A, L0_B, L0_C, L1, L2, UB, HBM, FB, BT, RESERVED };
enum class ReservedSize { RESERVED_SIZE_8K, RESERVED_SIZE_16K, RESERVED_SIZE_32K };
enum class SocVersion {
  ASCEND910, ASCEND910B, ASCEND310P, ASCEND310B, ASCEND950, ASCEND910_95 = ASCEND950, ASCEND910_55, AS31XM1,
  ASCEND031, ASCEND035, ASCEND310, ASCEND610, ASCEND610Lite, ASCEND910_93, BS9SX1A, BS9SX2A, MC61AM21A,
  MC62CM12A, KIRINX90, KIRIN9030, RESERVED_VERSION = 99999
};

#define TILEKIT_PLATFORM_FIGURE(Type, Name) \
  Type Name() const { return static_cast<Type>(tilekit_host::AskPlatform(TkSoc(), #Name)); }

class PlatformAscendC {
 public:
  explicit PlatformAscendC(fe::PlatFormInfos *info) : info_(info) {}
  TILEKIT_PLATFORM_FIGURE(uint32_t, GetCoreNum)
  TILEKIT_PLATFORM_FIGURE(uint32_t, GetCoreNumAic)
  TILEKIT_PLATFORM_FIGURE(uint32_t, GetCoreNumAiv)
  TILEKIT_PLATFORM_FIGURE(uint32_t, GetCoreNumVector)
  TILEKIT_PLATFORM_FIGURE(uint32_t, GetLibApiWorkSpaceSize)
  TILEKIT_PLATFORM_FIGURE(uint32_t, GetResCubeGroupWorkSpaceSize)
  TILEKIT_PLATFORM_FIGURE(uint32_t, GetResGroupBarrierWorkSpaceSize)
  TILEKIT_PLATFORM_FIGURE(uint32_t, GetVecRegLen)
  TILEKIT_PLATFORM_FIGURE(SocVersion, GetSocVersion)
  TILEKIT_PLATFORM_FIGURE(NpuArch, GetCurNpuArch)
  // Templates, because uint64_t, size_t and unsigned long long are one type on some systems only.
  template <typename Size>
  void GetCoreMemSize(CoreMemType memory, Size &size) const {
    size = tilekit_host::AskPlatform(TkSoc(), "GetCoreMemSize", tilekit_host::Row({memory}));
    if (memory == CoreMemType::UB) size -= reserved_;
  }
  template <typename Rate>
  void GetCoreMemBw(CoreMemType memory, Rate &rate) const {
    rate = tilekit_host::AskPlatform(TkSoc(), "GetCoreMemBw", tilekit_host::Row({memory}));
  }
  void ReserveLocalMemory(ReservedSize size) { reserved_ = 8192u << static_cast<int>(size); }
  uint32_t CalcTschNumBlocks(uint32_t slices, uint32_t cube, uint32_t vector) const {
    return tilekit_host::AskPlatform(TkSoc(), "CalcTschNumBlocks", tilekit_host::Row({slices, cube, vector}));
  }
  uint32_t CalcTschBlockDim(uint32_t slices, uint32_t cube, uint32_t vector) const {
    return CalcTschNumBlocks(slices, cube, vector);
  }

  const std::string &TkSoc() const {
    if (info_ == nullptr) tilekit_host::Stop("The context has no platform. Build it with AddPlatformInfo(chip).");
    return info_->soc;
  }
  tilekit_host::Json TkDescribe() const { return tilekit_host::Row({TkSoc(), reserved_}); }

 private:
  fe::PlatFormInfos *info_;
  uint32_t reserved_ = 0;
};

// With no name, this is the chip of the running context. In a program, it is the one that was named or used last.
class PlatformAscendCManager {
 public:
  static PlatformAscendC *GetInstance(const char *soc = "") {
    static std::map<std::string, fe::PlatFormInfos> infos;
    static std::map<std::string, PlatformAscendC> platforms;
    const std::string name = soc == nullptr ? "" : soc;
    infos[name].soc = name;
    if (!name.empty() && !tilekit_host::TheLine().in_worker) {
      tilekit_host::TheLine().named_chip = name;
      tilekit_host::TheLine().context_chip = nullptr;
    }
    return &platforms.emplace(name, PlatformAscendC(&infos[name])).first->second;
  }
};

}  // namespace platform_ascendc
