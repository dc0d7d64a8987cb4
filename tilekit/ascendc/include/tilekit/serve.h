// A library's entry points. For a notebook it says what is registered, then runs requests until the line closes.
#pragma once

#include "op_def.h"
#include "platform.h"

namespace tilekit_host {

inline Json Dims(const gert::Shape &shape) {
  Json dims = Row();
  for (size_t axis = 0; axis < shape.GetDimNum() && axis < gert::Shape::kMaxDimNum; ++axis) dims.Add(shape[axis]);
  return dims;
}

// A node as Python sends it.
class Request {
 public:
  Request() {
    node.type = ReadBytes();
    node.name = ReadBytes();
    TheLine().platform = ReadWord();
    node.platform = TheLine().platform == 0 ? nullptr : &platform_;
    for (int64_t count : ReadWords()) node.Declare(static_cast<size_t>(count));
    ReadTensors(node.inputs);
    ReadTensors(node.outputs);
    for (int64_t left = ReadWord(); left > 0; --left) node.attrs.items.push_back(ReadAttr());
  }
  gert::ComputeNodeInfo node;

 private:
  static void ReadTensors(std::vector<gert::Tensor> &tensors) {
    tensors.resize(static_cast<size_t>(ReadWord()));
    for (gert::Tensor &tensor : tensors) {
      tensor.SetDataType(static_cast<ge::DataType>(ReadWord()));
      tensor.SetOriginFormat(static_cast<ge::Format>(ReadWord()));
      tensor.SetStorageFormat(static_cast<ge::Format>(ReadWord()));
      for (int64_t length : ReadWords()) tensor.MutableOriginShape().AppendDim(length);
      for (int64_t length : ReadWords()) tensor.MutableStorageShape().AppendDim(length);
      tensor.SetBytes(ReadBytes());
    }
  }
  static std::shared_ptr<Attr> ReadAttr() {
    const int64_t depth = ReadWord();
    if (depth < 0) return nullptr;
    const std::shared_ptr<Attr> attr = std::make_shared<Attr>(static_cast<int>(depth));
    for (int64_t left = depth == 2 ? ReadWord() : 1; left > 0; --left) {
      const size_t count = depth == 0 ? 1 : static_cast<size_t>(ReadWord());
      attr->AddRow(ReadBytes(), count);
    }
    return attr;
  }
  fe::PlatFormInfos platform_;
};

// Once the whole request has been read.
inline void AskAttrKinds(gert::RuntimeAttrs &attrs) {
  const std::string kinds = attrs.items.empty() ? "" : Ask("attributes", "GetAttrs", Row()).bytes;
  for (size_t i = 0; i < kinds.size(); ++i) {
    if (attrs.items[i] != nullptr) attrs.items[i]->kind = static_cast<AttrKind>(kinds[i]);
  }
}

inline Json Infer(const Registered &op, gert::ComputeNodeInfo &node) {
  AskAttrKinds(node.attrs);
  gert::InferShapeContext shapes(node);
  gert::InferDataTypeContext types(node);
  uint32_t status = op.infer_shape == nullptr ? 0 : op.infer_shape(&shapes);
  if (status == 0 && op.infer_type != nullptr) status = op.infer_type(&types);
  Json outputs = Row();
  for (const gert::Tensor &output : node.outputs) outputs.Add(Row({Dims(output.GetOriginShape()), output.GetDataType()}));
  return Row({"done", status, outputs});
}

inline Json Tile(const Registered &op, gert::ComputeNodeInfo &node) {
  // Both buffers have room to spare, so that a small overrun is reported and corrupts nothing.
  enum : size_t { kSpare = 4096 };
  const int64_t capacity = ReadWord();
  gert::TilingContext context(node);
  const int64_t slots = ReadWord();
  AskAttrKinds(node.attrs);
  const size_t room = capacity < 0 ? 0 : static_cast<size_t>(capacity);
  using Block = std::unique_ptr<void, void (*)(void *)>;
  const Block data_block(std::calloc(room + kSpare, 1), std::free);
  const Block sizes_block(std::calloc(slots + 64, sizeof(size_t)), std::free);
  uint8_t *const bytes = static_cast<uint8_t *>(data_block.get());
  std::memset(bytes + room, 0xA5, kSpare);
  gert::TilingData data(room, bytes);
  context.data = capacity < 0 ? nullptr : &data;
  gert::ContinuousVector sizes(sizes_block.get(), slots < 0 ? 0 : static_cast<size_t>(slots));
  sizes.SetSize(0);
  context.workspace = slots < 0 ? nullptr : &sizes;
  Saved &saved = TheSaved() = Saved();
  saved.begin = bytes;
  saved.capacity = room;

  uint32_t status = 0;
  const std::shared_ptr<void> info = op.new_compile_info == nullptr ? nullptr : op.new_compile_info();
  node.compile_info = info.get();
  if (op.parse != nullptr) {
    gert::TilingParseContext parsing(node);
    status = op.parse(&parsing);
    if (status != 0) std::fprintf(stderr, "[ERROR] The TilingParse function failed, so tiling did not run.\n");
  }
  if (status == 0) status = op.tiling(&context);

  size_t wanted = saved.refused;
  if (bytes[room] != 0xA5 || std::memcmp(bytes + room, bytes + room + 1, kSpare - 1) != 0) {
    size_t end = room + kSpare;
    while (bytes[end - 1] == 0xA5) --end;
    wanted = std::max(wanted, end);
  }
  size_t used = std::min(room, data.GetDataSize());
  if (used == 0) {  // the size was never set: send what was written all the same
    for (used = room; used > 0 && bytes[used - 1] == 0;) --used;
  }
  Json results = Row(), workspace = Row();
  for (const auto &result : context.results) results.Add(Row({result.first, result.second}));
  for (size_t i = 0; i < sizes.GetSize(); ++i) workspace.Add(static_cast<const size_t *>(sizes.GetData())[i]);
  saved.begin = nullptr;
  return Row({"done", status, results, workspace, data.GetDataSize(), wanted, Hex(bytes, used), saved.structs});
}

inline Json Catalogue() {
  Json all = Row();
  for (auto &entry : TheRegistry()) {
    const Registered &op = entry.second;
    const Json definition = op.define == nullptr ? Json() : op.define(entry.first.c_str());
    all.Add(Row({entry.first, op.tiling != nullptr, op.infer_shape != nullptr, definition}));
  }
  return all;
}

}  // namespace tilekit_host

// The numbers in these names are the versions of their protocols.
// A program that has loaded this library lends it its line, and is told of each tiling function.
extern "C" __attribute__((used, visibility("default"))) inline void tilekit_join_1(
    tilekit_host::Line *line, void (*add)(const char *, tilekit_host::TilingFunction)) {
  using namespace tilekit_host;
  if (line->start == nullptr) line->start = TheLine().start;
  LineInUse() = line;
  for (auto &entry : TheRegistry()) {
    if (entry.second.define != nullptr) entry.second.define(entry.first.c_str());
    if (entry.second.tiling != nullptr) add(entry.first.c_str(), entry.second.tiling);
  }
}

extern "C" __attribute__((used, visibility("default"))) inline void tilekit_serve_1(int in, int out) {
  using namespace tilekit_host;
  std::setvbuf(stdout, nullptr, _IONBF, 0);  // what is printed before a crash must not be lost
  TheLine().in_worker = true;
  TheLine().in = fdopen(in, "rb");
  TheLine().out = fdopen(out, "wb");
  Send(Row({"ready", Catalogue()}));
  for (;;) {
    const bool tiling = ReadWord() != 0;
    Json reply;
    {
      Request request;
      const Registered &op = TheRegistry().at(request.node.type);
      reply = tiling ? Tile(op, request.node) : Infer(op, request.node);
    }
    std::cout.flush();
    Send(reply);
  }
}
