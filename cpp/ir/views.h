// Buffers that share the storage of another. Misuse throws CompileError.
#pragma once

#include "ir/buffer.h"
#include "layout/layout.h"

namespace ws::ir {

// The same elements in the same logical order. One extent may be -1.
Buffer reshape(const Buffer& buffer, layout::Shape shape);
// The same storage, placed by another layout that fits in it.
Buffer relayout(const Buffer& buffer, layout::Shape shape, layout::Layout layout);
// The same bits as another dtype; the last extent changes by the ratio of their widths.
Buffer reinterpret(const Buffer& buffer, DType dtype);
// This thread's storage in physical order. With no shape it has one dimension.
Buffer local_part(const Buffer& buffer, layout::Shape shape);
// New dimension k is old dimension `order[k]`.
Buffer permute(const Buffer& buffer, const std::vector<int64_t>& order);

// The box of `region`, without the dimensions that `dropped` marks, each of which has extent 1.
Buffer sub_buffer(const Region& region, const std::vector<bool>& dropped);

}  // namespace ws::ir
