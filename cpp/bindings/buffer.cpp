#include "bindings/buffer.h"

#include "arith/facts.h"
#include "bindings/layout.h"
#include "expr/ops.h"
#include "ir/function_builder.h"
#include "ir/subscripts.h"
#include "ir/views.h"
#include "support/error.h"

namespace ws::bindings {
namespace {

using ir::Range;
using ir::Region;

// What stands between a buffer's brackets.
struct Subscript : Region {
  std::vector<size_t> sliced;  // The dimensions that were not given one index.
  Expr step;                   // Of a slice that has one.

  std::vector<Expr> corner() const {
    std::vector<Expr> indices;
    for (const Range& range : ranges) indices.push_back(range.min);
    return indices;
  }
};

// A region of global memory may reach past the end, where TMA fills or clips.
Range slice_range(py::handle slice, const ir::Buffer& buffer, size_t dim, bool may_overhang) {
  const Expr& extent = buffer->shape[dim];
  Expr start = to_optional_expr(slice.attr("start"));
  Expr stop = to_optional_expr(slice.attr("stop"));
  if (!start) start = make_int(0);
  if (ir::FunctionBuilder* builder = ir::FunctionBuilder::running(); builder != nullptr && stop)
    stop = builder->timeline().share_reads(start, stop, builder->span);
  Expr length = arith::Facts().simplify((stop ? stop : extent) - start);
  if (!is_constant(length)) {
    length = arith::Facts().simplify((stop ? ir::index_along(buffer, dim, stop) : extent) -
                                     ir::index_along(buffer, dim, start));
  }
  bool outside = as_int(start).value_or(0) < 0 || as_int(length).value_or(0) < 0 ||
                 (!may_overhang && as_int(stop) && as_int(extent) && as_int(stop) > as_int(extent));
  if (outside)
    throw CompileError(format("the slice {}:{} is outside a dimension of {}", start, stop, extent));
  return {start, length};
}

Subscript parse_subscript(const ir::Buffer& buffer, py::handle key, bool is_read) {
  bool several = py::isinstance<py::tuple>(key) || py::isinstance<py::list>(key);
  py::tuple items =
      several ? py::tuple(py::reinterpret_borrow<py::object>(key)) : py::tuple(py::make_tuple(key));
  if (items.size() > buffer->shape.size()) {
    throw CompileError(format("{} has {} dimensions, but is given {} indices", buffer->name,
                              buffer->shape.size(), items.size()));
  }
  Subscript subscript{ir::whole(buffer)};
  for (size_t d = 0; d < buffer->shape.size(); ++d) {
    if (d < items.size() && !py::isinstance<py::slice>(items[d])) {
      subscript.ranges[d] = {to_index(items[d]), make_int(1)};
      continue;
    }
    subscript.sliced.push_back(d);
    if (d >= items.size()) continue;
    Expr step = to_optional_expr(items[d].attr("step"));
    if (step) subscript.step = step;
    bool may_overhang = is_read && !step && buffer->space() == Space::global;
    subscript.ranges[d] = slice_range(items[d], buffer, d, may_overhang);
  }
  return subscript;
}

py::module_ tile_access() { return py::module_::import("warpsmith.builder.tile_access"); }

// Numbers, slices and expressions are told apart first, as nearly every subscript has only those.
bool is_tile_value(py::handle item) {
  return !PyLong_Check(item.ptr()) && !PySlice_Check(item.ptr()) && !PyFloat_Check(item.ptr()) &&
         as_expr(item) == nullptr && py::isinstance(item, tile_access().attr("TileValue"));
}

bool has_tile_value(py::handle key) {
  if (!PyTuple_Check(key.ptr())) return is_tile_value(key);
  for (py::handle item : key) {
    if (is_tile_value(item)) return true;
  }
  return false;
}

// Python would count a negative index from the end. In TIRx it is an offset like any other.
std::vector<Expr> from_start(const ir::Buffer& buffer, std::vector<Expr> indices) {
  if (ir::FunctionBuilder::is_building_tirx()) return indices;
  for (const Expr& index : indices) {
    if (as_int(index).value_or(0) >= 0) continue;
    throw CompileError(format("index {} of {} is negative", index, buffer->name))
        .help("buffers do not count from the end: add the extent");
  }
  return indices;
}

constexpr int64_t kMaxLanes = 64;

// One Load if the elements are consecutive, and otherwise a vector of Loads.
Expr vector_at(const ir::Buffer& buffer, std::vector<Expr> indices, size_t dim, int64_t lanes,
               int64_t step) {
  if (lanes < 1 || lanes > kMaxLanes)
    throw CompileError(format("a vector has 1 to {} lanes, not {}", kMaxLanes, lanes));
  if (dim + 1 == indices.size() && step == 1 && ir::is_adjacent(buffer, lanes))
    return ir::subscripted(buffer, indices, int(lanes));
  std::vector<Expr> elements;
  for (Expr first = indices[dim]; int64_t(elements.size()) < lanes;) {
    indices[dim] = first + int64_t(elements.size()) * step;
    elements.push_back(ir::subscripted(buffer, indices));
  }
  return make_vector(std::move(elements));
}

Expr value_at(const Subscript& subscript) {
  const ir::Buffer& buffer = subscript.buffer;
  std::vector<Expr> corner = from_start(buffer, subscript.corner());
  if (subscript.sliced.empty()) return ir::subscripted(buffer, corner);
  size_t dim = subscript.sliced[0];
  int64_t step = subscript.step ? as_int(subscript.step).value_or(0) : 1;
  auto length = as_int(subscript.ranges[dim].extent);
  if (subscript.sliced.size() > 1 || !length || step < 1) {
    throw CompileError(
        format("a vector of {} takes one slice, of constant length and positive step",
               buffer->name))
        .help("give each other dimension an index; Tx.copy moves whole regions");
  }
  return vector_at(buffer, corner, dim, (*length + step - 1) / step, step);
}

// Whether it is a region that one thread cannot store to as a vector.
bool needs_group(const Subscript& subscript) {
  if (subscript.sliced.empty() || subscript.step) return false;
  auto length = as_int(subscript.ranges[subscript.sliced[0]].extent);
  return subscript.sliced.size() > 1 || !length || *length > kMaxLanes ||
         has_thread_axes(layout_of(subscript.buffer));
}

// Has the emulator check a region against `shape`, which leaves out its buffer's padding.
void check_inside(const Region& region, const std::vector<int64_t>& shape) {
  ir::FunctionBuilder* builder = ir::FunctionBuilder::running();
  if (builder == nullptr) return;
  for (ir::Subscript part : ir::subscripts_of(region)) {
    part.extent = make_int(shape.at(*as_int(part.dim)));
    builder->emit(ir::index_check(builder->span, part)->data);
  }
}

Expr vector_from(const PyBuffer& self, py::handle indices, DType dtype) {
  if (dtype.element() != self->dtype.element() || dtype.lanes % self->dtype.lanes != 0) {
    throw CompileError(format("{} holds {}, not {}", self->name, self->dtype, dtype))
        .help("view it as the other dtype first");
  }
  std::vector<Expr> corner = from_start(self.buffer, to_exprs(indices));
  return vector_at(self.buffer, corner, corner.size() - 1, dtype.lanes / self->dtype.lanes, 1);
}

void store(const PyBuffer& buffer, const Expr& target, py::handle value) {
  if (buffer->scope == "param") {
    throw CompileError("a kernel cannot store to its parameters")
        .help("copy the parameter to shared or global memory, and change that");
  }
  py::module_::import("warpsmith.builder.builder").attr("store")(target, value);
}

PyBuffer describe(py::handle shape, DType dtype, py::handle data, py::handle strides,
                  py::handle elem_offset, std::string scope, int align, bool restrict,
                  std::string name, py::handle layout) {
  return {ir::make_buffer(ir::with_wide_products(
      {.name = std::move(name),
       .data = to_optional_expr(data),
       .dtype = dtype,
       .shape = to_exprs(shape),
       .strides = strides.is_none() ? std::vector<Expr>() : to_exprs(strides),
       .elem_offset = to_optional_expr(elem_offset),
       .scope = std::move(scope),
       .align = std::max(align, 0),
       .restrict = restrict,
       .layout = layout.is_none() ? nullptr
                                  : std::make_shared<const layout::Layout>(to_layout(layout))}))};
}

Expr offset_of(const PyBuffer& self, py::handle indices, bool inner) {
  Expr offset = ir::element_offset(self.buffer, from_start(self.buffer, to_exprs(indices)));
  return inner ? offset : offset + self->elem_offset;
}

void bind_region(py::module_& module) {
  py::class_<Range>(module, "Range")
      .def_property_readonly("min", [](const Range& range) { return to_static(range.min); })
      .def_property_readonly("extent", [](const Range& range) { return to_static(range.extent); });
  py::class_<Region>(module, "Region", "A box of a buffer.")
      .def(py::init(
          [](const PyBuffer& buffer, const std::vector<std::pair<py::object, py::object>>& ranges) {
            if (ranges.size() != buffer->shape.size())
              throw CompileError("a region needs a range for each dimension");
            Region region{buffer.buffer};
            for (const auto& [min, extent] : ranges)
              region.ranges.push_back({to_expr(min), to_expr(extent)});
            return region;
          }))
      .def_property_readonly("buffer", [](const Region& region) { return PyBuffer{region.buffer}; })
      .def_readonly("region", &Region::ranges)
      .def_property_readonly("shape",
                             [](const Region& region) {
                               std::vector<Expr> shape;
                               for (const Range& range : region.ranges)
                                 shape.push_back(range.extent);
                               return to_static(shape);
                             })
      .def("__repr__", [](const Region& region) {
        auto spell = [](const Range& range) {
          return format("{}:{}", range.min, range.min + range.extent);
        };
        return format("{}[{}]", region.buffer->name, join(region.ranges, ", ", spell));
      });
  py::class_<Subscript, Region>(module, "Subscript", "A region that brackets gave.")
      .def_property_readonly("shape", [](const Subscript& subscript) {
        std::vector<Expr> shape;
        for (size_t d : subscript.sliced) shape.push_back(subscript.ranges[d].extent);
        return to_static(shape);
      });
}

// TIRx passes the address in a list of one.
Expr tmem_pointer(py::handle address) {
  std::vector<Expr> parts = to_exprs(address);
  if (parts.size() != 1) throw CompileError("allocated_addr= is one address in tensor memory");
  Expr pointer = ir::tmem_pointer(parts[0]);
  ir::defer_shared_reads(pointer);  // tcgen05.alloc may write the address later.
  return pointer;
}

void bind_views(py::module_& module) {
  module.def("tmem_pointer", tmem_pointer);
  module.def("reshape", [](const PyBuffer& self, py::handle shape, py::handle layout) {
    return PyBuffer{layout.is_none()
                        ? ir::reshape(self.buffer, to_exprs(shape))
                        : ir::relayout(self.buffer, to_exprs(shape), to_layout(layout))};
  });
  module.def("reinterpret", [](const PyBuffer& self, DType dtype) {
    return PyBuffer{ir::reinterpret(self.buffer, dtype)};
  });
  module.def("local_part", [](const PyBuffer& self, py::handle shape) {
    return PyBuffer{ir::local_part(self.buffer, to_exprs(shape))};
  });
  module.def("permute", [](const PyBuffer& self, const std::vector<int64_t>& order) {
    return PyBuffer{ir::permute(self.buffer, order)};
  });
  module.def("check_inside", check_inside);
  module.def("sub_buffer", [](const Region& region, const std::vector<bool>& dropped) {
    return PyBuffer{ir::sub_buffer(region, dropped)};
  });
}

}  // namespace

void bind_buffer(py::module_& module) {
  bind_region(module);
  py::class_<PyBuffer> type(module, "Buffer", "A typed, shaped view of memory.");
  type.def(py::init(&describe), "shape"_a, "dtype"_a, "data"_a = py::none(),
           "strides"_a = py::none(), "elem_offset"_a = py::none(), "scope"_a = "global",
           "align"_a = 0, "restrict"_a = false, "name"_a = "", "layout"_a = py::none())
      .def_property(
          "name", [](const PyBuffer& self) { return self->name; },
          [](const PyBuffer& self, std::string name) { self->name = std::move(name); })
      .def_property_readonly("data", [](const PyBuffer& self) { return self->data; })
      .def_property_readonly("dtype", [](const PyBuffer& self) { return self->dtype; })
      .def_property_readonly("shape", [](const PyBuffer& self) { return to_static(self->shape); })
      .def_property_readonly("strides",
                             [](const PyBuffer& self) { return to_static(self->strides); })
      .def_property_readonly("elem_offset",
                             [](const PyBuffer& self) { return to_static(self->elem_offset); })
      .def_property_readonly(
          "layout", [](const PyBuffer& self) { return from_layout(layout_of(self.buffer)); })
      .def_property_readonly(
          "allocated_addr",
          [](const PyBuffer& self) { return py::make_tuple(tmem_address(self.buffer)); })
      .def("scope", [](const PyBuffer& self) { return self->scope; })
      .def("__repr__",
           [](const PyBuffer& self) {
             return format("{}: {} {}[{}]", self->name, self->scope, self->dtype,
                           join(self->shape, ", "));
           })
      .def("__getitem__",
           [](const PyBuffer& self, py::handle key) {
             if (has_tile_value(key)) return tile_access().attr("gather")(self, key);
             Subscript subscript = parse_subscript(self.buffer, key, true);
             return subscript.sliced.empty() || subscript.step ? py::cast(value_at(subscript))
                                                               : py::cast(std::move(subscript));
           })
      .def("__setitem__",
           [](const PyBuffer& self, py::handle key, py::handle value) {
             if (!is_tile_value(value) && !has_tile_value(key)) {
               Subscript subscript = parse_subscript(self.buffer, key, false);
               if (!needs_group(subscript)) return store(self, value_at(subscript), value);
             }
             py::module_::import("warpsmith.builder.primitives").attr("assign")(self, key, value);
           })
      .def(
          "vload",
          [](const PyBuffer& self, py::handle indices, py::handle dtype) {
            return vector_from(self, indices, dtype.is_none() ? self->dtype : to_dtype(dtype));
          },
          "begin"_a, "dtype"_a = py::none())
      .def(
          "vstore",
          [](const PyBuffer& self, py::handle indices, py::handle value) {
            store(self,
                  vector_from(self, indices,
                              self->dtype.with_lanes(to_held_expr(value).dtype().lanes)),
                  value);
          },
          "begin"_a, "value"_a)
      .def(
          "ptr_to",
          [](const PyBuffer& self, py::handle indices) {
            return address_of(
                ir::subscripted(self.buffer, from_start(self.buffer, to_exprs(indices))));
          },
          "indices"_a)
      .def("elem_offset_of", offset_of, "indices"_a, "inner"_a = true)
      .def(
          "access_ptr",
          [](const PyBuffer& self, py::handle /*access*/, py::handle /*ptr_type*/,
             py::handle offset) {
            return address(self->dtype, self->data,
                           (self->elem_offset + to_expr(offset)) * self->dtype.lanes);
          },
          "access_mask"_a, "ptr_type"_a = "handle", py::kw_only(), "offset"_a = 0);
  // Python would otherwise iterate by indexing, which never runs out.
  type.attr("__iter__") = py::none();
  bind_views(module);
}

}  // namespace ws::bindings
