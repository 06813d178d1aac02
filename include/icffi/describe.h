// Turns a C++ type into a constant Type record, or into a compile error that says what to use instead.
#pragma once

#include <new>
#include <type_traits>
#include <utility>

#include "arrays.h"
#include "handle.h"
#include "parameters.h"

#define ICFFI_ELEMENT(how, type, ...) ICFFI_ROW_##how##_(type)
#define ICFFI_VECTOR ICFFI_ELEMENT
#define ICFFI_ROW_SHAPED_(type)
#define ICFFI_ROW_KNOWN_(type)
#define ICFFI_ROW_FORWARD_(type) struct type;
#include "types.def"
#undef ICFFI_ROW_KNOWN_
#undef ICFFI_ROW_FORWARD_
struct CUtensorMap_st;

// Global, so that ICFFI_STRUCT and ICFFI_ENUM are found in the type's own namespace and outside it.
template <class T>
struct IcffiTag {};

namespace icffi {
namespace detail ICFFI_LOCAL {

struct Type;

// A struct's field, or an enum's named value.
struct Member {
  const char* name;
  int64_t position;  // the offset or the value
  const Type* type;
};

struct Type {
  const char* kind;
  size_t size;
  size_t align;
  bool plain;       // holds no pointer, so it may be an array's element
  bool by_address;  // C++ passes it through a hidden pointer, as it does __half2
  bool needs_format_2 = false;
  bool is_variadic = false;
  bool is_new_array = false;
  bool holds_str = false;
  const char* name = nullptr;
  const char* shape = nullptr;
  const char* access = nullptr;
  const char* layout = nullptr;
  size_t count = 0;  // a tensor's rank, an array's length, or the number of members
  const Type* element = nullptr;
  const Member* members = nullptr;
  void (*construct)(void*) = nullptr;  // runs a struct's default member initializers
  const char* (*spell_type)() = nullptr;
  const char* (*spell_values)() = nullptr;  // an enum's probed values, as the compiler prints them
  bool (*holds)(int64_t) = nullptr;         // whether an enum's range includes a probe
};

// The last parameter of a bare kernel's wrapper: Python's threads=.
struct Threads {
  int64_t x, y, z;
  int64_t axes;  // 0 if it was left out
};

// A struct that ICFFI_STRUCT has not listed, of which only the size is known.
template <class T>
struct Unlisted {
  alignas(T) char bytes[sizeof(T)];
};

template <size_t Count>
struct Members {
  const char* type_name;
  Member list[Count];
};

constexpr size_t count_names(const char* list) {
  size_t count = 1;
  while (*list) count += *list++ == ',';
  return count;
}

// C++20 cannot list an enum's names, but the compiler prints a named value by its name. These are tried.
constexpr int lowest_probe = -128;
constexpr int dense_probes = 1024 - lowest_probe;
constexpr int probe_count = dense_probes + 54;
constexpr int64_t probe(int index) {
  return index < dense_probes ? index + lowest_probe : int64_t(uint64_t{1024} << (index - dense_probes));
}

namespace {  // Two files may each have their own struct of one name.

template <class T>
struct Element {
  static constexpr const char* name = nullptr;
};

#define ICFFI_ROW_KNOWN_(type)                                  \
  template <>                                                   \
  struct Element<type> {                                        \
    [[maybe_unused]] static constexpr const char* name = #type; \
  };
#define ICFFI_ROW_FORWARD_ ICFFI_ROW_KNOWN_
// CUDA 13 deprecates double4 and its kin; naming them here is no use of them.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1215, 1444
#endif
#include "types.def"
#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif
#pragma GCC diagnostic pop
#undef ICFFI_ROW_KNOWN_
#undef ICFFI_ROW_FORWARD_
#undef ICFFI_ROW_SHAPED_
#undef ICFFI_VECTOR
#undef ICFFI_ELEMENT

template <class T, class Part>
concept ComplexOf = std::is_same_v<typename T::value_type, Part> && sizeof(T) == 2 * sizeof(Part) &&
                    requires(T value) { value.real() + value.imag(); };

// The table's name for T, or null. char and long long go by their fixed-width twins.
template <class T>
constexpr const char* element_name() {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool> && !Element<T>::name) {
    constexpr const char* names[2][4] = {{"uint8_t", "uint16_t", "uint32_t", "uint64_t"},
                                         {"int8_t", "int16_t", "int32_t", "int64_t"}};
    return sizeof(T) > 8 ? nullptr : names[std::is_signed_v<T>][sizeof(T) == 8 ? 3 : sizeof(T) / 2];
  } else if constexpr (ComplexOf<T, float>) {
    return "cuda::std::complex<float>";
  } else if constexpr (ComplexOf<T, double>) {
    return "cuda::std::complex<double>";
  } else {
    return Element<T>::name;
  }
}

template <class T>
const char* spell_type() {
  return __PRETTY_FUNCTION__;
}

template <auto... Values>
const char* spell_values() {
  return __PRETTY_FUNCTION__;
}

template <class T, int... Index>
constexpr auto spell_probes(std::integer_sequence<int, Index...>) {
  return &spell_values<static_cast<T>(static_cast<std::underlying_type_t<T>>(probe(Index)))...>;
}

template <class Integer>
bool holds(int64_t value) {
  return static_cast<int64_t>(static_cast<Integer>(value)) == value;
}

template <class T>
void construct(void* storage) {
  new (storage) T;
}

template <class T>
concept Listed = requires { icffi_members(IcffiTag<T>{}); };

template <class T>
concept Admitted = requires { icffi_element(IcffiTag<T>{}); };

template <class T>
concept TextType = requires { typename T::traits_type; } || std::is_same_v<T, const char*>;

template <class T>
constexpr auto members_of = icffi_members(IcffiTag<T>{});

template <class T>
struct Described;

template <class T>
constexpr const Type* type_of = &Described<std::remove_cv_t<T>>::type;

template <class T>
constexpr Type record(const char* kind, bool plain = false, const Type* element = nullptr) {
  constexpr bool by_address = !std::is_array_v<T> && !std::is_trivially_copy_constructible_v<T>;
  Type type{kind, sizeof(T), alignof(T), plain, by_address};
  type.element = element;  // nvcc 12.0 would drop it from a designated initializer
  type.needs_format_2 = element && element->needs_format_2;
  type.holds_str = element && element->holds_str;
  return type;
}

constexpr Type in_format_2(Type type) {
  type.needs_format_2 = true;
  return type;
}

template <class Holder, class T>
constexpr Type holder_of(const char* kind, bool plain = false) {
  static_assert(!type_of<T>->is_new_array, "a NewArray must be a parameter of its own");
  return record<Holder>(kind, plain, type_of<T>);
}

template <class Holder, class T>
constexpr Type holder_of_plain(const char* kind) {
  static_assert(type_of<T>->plain, "this element type holds a buffer or a pointer: use plain data");
  return record<Holder>(kind, false, type_of<T>);
}

template <class Holder, class T>
constexpr Type device_array(const char* kind) {
  Type type = record<Holder>(kind);
  if constexpr (!std::is_void_v<T>) type = holder_of_plain<Holder, T>(kind);
  type.access = std::is_const_v<T> ? "in" : "out";
  return type;
}

template <class T>
constexpr Type with_members(Type type) {
  type.name = members_of<T>.type_name;
  type.members = members_of<T>.list;
  type.count = sizeof(members_of<T>.list) / sizeof(Member);
  return type;
}

template <class T>
constexpr bool has_field(bool Type::* property) {
  for (const Member& field : members_of<T>.list) {
    if (field.type->*property) return true;
  }
  return false;
}

template <class T>
constexpr Type describe(IcffiTag<T>) {
  if constexpr (TextType<std::remove_cvref_t<T>>) {
    static_assert(!std::is_same_v<T, T>, "a C or C++ string cannot cross the boundary: use icffi::Str");
    return {};
  } else if constexpr (std::is_pointer_v<T> || std::is_reference_v<T>) {
    static_assert(!std::is_same_v<T, T>,
                  "a raw pointer or reference cannot cross the boundary: use icffi::In<T> or icffi::Out<T> "
                  "for device memory, icffi::HostIn<T> for host data, or icffi::Result<T> to return a value");
    return {};
  } else if constexpr (Admitted<T>) {
    Type type = *type_of<typename decltype(icffi_element(IcffiTag<T>{}))::Known>;
    type.by_address = record<T>("").by_address;
    return type;
  } else if constexpr (element_name<T>() != nullptr) {
    Type type = record<T>("scalar", true);
    type.name = element_name<T>();
    return type;
  } else if constexpr (std::is_enum_v<T>) {
    Type type = record<T>("enum", true, type_of<std::underlying_type_t<T>>);
    if constexpr (Listed<T>) {
      return with_members<T>(type);
    } else {
      static_assert(
          requires { T{0}; }, "make this enum an enum class, or list it with ICFFI_ENUM(Type, name, ...)");
      type.spell_type = &spell_type<T>;
      type.holds = &holds<std::underlying_type_t<T>>;
      type.spell_values = spell_probes<T>(std::make_integer_sequence<int, probe_count>{});
      return type;
    }
  } else if constexpr (Listed<T>) {
    static_assert(std::is_standard_layout_v<T> && std::is_trivially_destructible_v<T>,
                  "ICFFI_STRUCT needs plain data: public fields, no virtual functions and no destructor");
    static_assert(!has_field<T>(&Type::is_new_array), "a NewArray must be a parameter of its own");
    static_assert(!has_field<T>(&Type::holds_str), "a struct cannot hold a Str: pass it as a parameter");
    Type type = with_members<T>(record<T>("struct", true));
    type.needs_format_2 = has_field<T>(&Type::needs_format_2);
    for (const Member& field : members_of<T>.list) type.plain &= field.type->plain;
    if constexpr (std::is_default_constructible_v<T>) type.construct = &construct<T>;
    return type;
  } else {
    static_assert(!std::is_same_v<T, T>,
                  "this type cannot cross the boundary: use a number, an enum class, icffi::In<T>, "
                  "icffi::Out<T>, or a struct listed with ICFFI_STRUCT(Type, field, ...)");
    return {};
  }
}

constexpr Type describe(IcffiTag<LaunchParams>) { return record<LaunchParams>("launch_params"); }

template <class T>
  requires std::is_same_v<T, CUtensorMap_st>
constexpr Type describe(IcffiTag<T>) {
  return record<T>("tensor_map");
}

template <class T>
constexpr Type describe(IcffiTag<BufferDesc<T>>) {
  return device_array<BufferDesc<T>, T>("buffer");
}

template <class T>
constexpr Type describe(IcffiTag<Overwrite<T>>) {
  static_assert(!std::is_const_v<T>, "Overwrite<T> is written: drop the const");
  Type type = device_array<Overwrite<T>, T>("buffer");
  type.access = "overwrite";
  return type;
}

template <class Holder, class T, int Rank, class Layout>
constexpr Type device_tensor() {
  constexpr bool contiguous = std::is_same_v<Layout, Contiguous>, rows = std::is_same_v<Layout, Rows>;
  static_assert(contiguous || rows || std::is_same_v<Layout, Strided>,
                "a tensor's third argument is icffi::Rows or icffi::Strided");
  static_assert(!std::is_void_v<T>, "a tensor needs an element type: use In<void> for untyped data");
  Type type = device_array<Holder, T>("tensor");
  type.is_variadic = Rank == any_rank;
  type.count = type.is_variadic ? variadic_axes : Rank;
  type.layout = contiguous ? "contiguous" : rows ? "rows" : "strided";
  return type;
}

template <class T, int Rank, class Layout>
constexpr Type describe(IcffiTag<Tensor<T, Rank, Layout>>) {
  static_assert(Rank >= 1 && Rank <= 32, "a tensor has 1 to 32 axes: use In<T> or Out<T> for one element");
  return device_tensor<Tensor<T, Rank, Layout>, T, Rank, Layout>();
}

template <class Holder, class T, class Shape, class Layout, bool IsNew>
constexpr Type shaped_array() {
  static_assert(Shape::rank <= 32, "a shape has at most 32 axes");
  static_assert(!IsNew || !std::is_const_v<T>, "NewArray<T> is written: drop the const");
  Type type = device_tensor<Holder, T, Shape::rank, Layout>();
  type.shape = Shape::text;
  type.is_new_array = IsNew;
  if (IsNew) type.access = "new";
  return in_format_2(type);
}

template <class T, class Shape, class Layout, bool IsNew>
constexpr Type describe(IcffiTag<ShapedArray<T, Shape, Layout, IsNew>>) {
  static_assert(!std::is_same_v<Shape, ShapeFromWrapper>,
                "only a contiguous NewArray may leave its shape out");
  return shaped_array<ShapedArray<T, Shape, Layout, IsNew>, T, Shape, Layout, IsNew>();
}

template <class T>
constexpr Type describe(IcffiTag<UnsizedArray<T>>) {
  return shaped_array<UnsizedArray<T>, T, ShapeFromWrapper, Contiguous, true>();
}

template <class Array>
constexpr Type describe(IcffiTag<Anywhere<Array>>) {
  static_assert(type_of<Array>->access != nullptr, "Anywhere takes a buffer or a tensor, such as In<float>");
  return in_format_2(holder_of<Anywhere<Array>, Array>("anywhere"));
}

constexpr Type describe(IcffiTag<Str>) {
  Type type = in_format_2(record<Str>("str"));
  type.holds_str = true;
  return type;
}

template <class T>
constexpr Type describe(IcffiTag<Handle<T>>) {
  Type type = in_format_2(record<Handle<T>>("handle"));
  type.spell_type = &spell_type<std::remove_cv_t<T>>;
  return type;
}

template <class T>
constexpr Type describe(IcffiTag<Result<Handle<T>>>) {
  return holder_of<Result<Handle<T>>, Handle<T>>("result");
}

template <class T, size_t Count>
constexpr Type describe(IcffiTag<T[Count]>) {
  Type type = holder_of<T[Count], T>("array", type_of<T>->plain);
  type.count = Count;
  return type;
}

template <class T>
constexpr Type describe(IcffiTag<Optional<T>>) {
  return holder_of<Optional<T>, T>("optional");
}

template <class T>
constexpr Type held_on_host(Type type) {
  static_assert(alignof(T) <= 128, "this type is aligned past the limit of 128 bytes");
  return type;
}

template <class T>
constexpr Type describe(IcffiTag<List<T>>) {
  return held_on_host<T>(holder_of<List<T>, T>("list"));
}

template <class T>
constexpr Type describe(IcffiTag<HostIn<T>>) {
  return held_on_host<T>(holder_of_plain<HostIn<T>, T>("host_in"));
}

template <class T>
constexpr Type describe(IcffiTag<Result<T>>) {
  return held_on_host<T>(holder_of_plain<Result<T>, T>("result"));
}

constexpr Type describe(IcffiTag<Threads>) { return in_format_2(record<Threads>("threads")); }

template <class T>
constexpr Type describe(IcffiTag<Unlisted<T>>) {
  Type type = in_format_2(record<Unlisted<T>>("struct", true));
  type.spell_type = &spell_type<T>;
  return type;
}

template <class T>
struct Described {
  static constexpr Type type = describe(IcffiTag<T>{});
};

template <class Theirs, class Ours>
struct SameElement {
  static_assert(element_name<Ours>() != nullptr,
                "ICFFI_ELEMENT's second type is one of icffi's, such as __half");
  static_assert(sizeof(Theirs) == sizeof(Ours) && alignof(Theirs) == alignof(Ours) &&
                    std::is_trivially_destructible_v<Theirs>,
                "ICFFI_ELEMENT needs two types of the same size and alignment, with no destructor");
  using Foreign = Theirs;
  using Known = Ours;
};

// A buffer that lost its element would pass for one of void, whose length counts bytes.
static_assert(type_of<In<float>>->element == type_of<float>, "this compiler garbles icffi's descriptions");

}  // namespace
}  // namespace detail ICFFI_LOCAL
}  // namespace icffi

// Lets a struct cross the boundary. List every field: the structured binding fails if one is left out.
#define ICFFI_STRUCT(Type, ...)                                            \
  [[maybe_unused]] static void icffi_list_every_field(Type& icffi_value) { \
    [[maybe_unused]] auto& [__VA_ARGS__] = icffi_value;                    \
  }                                                                        \
  ICFFI_MEMBERS_(Type, ICFFI_FIELD_, __VA_ARGS__)

// Names an enum's values. Needed only for a plain enum, or for values that probing does not reach.
#define ICFFI_ENUM(Type, ...) ICFFI_MEMBERS_(Type, ICFFI_ENUMERATOR_, __VA_ARGS__)

// ICFFI_ELEMENT(Theirs, Ours) admits another library's type wherever Ours, which has the same layout, may go.
#define ICFFI_ELEMENT(...)                                              \
  [[maybe_unused]] static constexpr auto icffi_element(                 \
      ::IcffiTag<::icffi::detail::SameElement<__VA_ARGS__>::Foreign>) { \
    return ::icffi::detail::SameElement<__VA_ARGS__>{};                 \
  }

#define ICFFI_FIELD_(name) \
  {#name, offsetof(IcffiSelf, name), ::icffi::detail::type_of<decltype(IcffiSelf::name)>},
#define ICFFI_ENUMERATOR_(name) {#name, static_cast<int64_t>(IcffiSelf::name), nullptr},
#define ICFFI_MEMBERS_(Type, member, ...)                                                     \
  static_assert(::icffi::detail::count_names(#__VA_ARGS__) <= 256, "list at most 256 names"); \
  [[maybe_unused]] static constexpr auto icffi_members(::IcffiTag<Type>) {                    \
    using IcffiSelf = Type;                                                                   \
    return ::icffi::detail::Members<::icffi::detail::count_names(#__VA_ARGS__)>{              \
        #Type, {ICFFI_EACH_(member, __VA_ARGS__)}};                                           \
  }

// Applies a macro to each of up to 256 arguments; every rescan unfolds one more.
#define ICFFI_EACH_(apply, ...) ICFFI_SCAN256_(ICFFI_EACH_STEP_(apply, __VA_ARGS__))
#define ICFFI_EACH_STEP_(apply, first, ...) \
  apply(first) __VA_OPT__(ICFFI_EACH_LATER_ ICFFI_PARENS_(apply, __VA_ARGS__))
#define ICFFI_EACH_LATER_() ICFFI_EACH_STEP_
#define ICFFI_PARENS_ ()
#define ICFFI_SCAN256_(...) ICFFI_SCAN64_(ICFFI_SCAN64_(ICFFI_SCAN64_(ICFFI_SCAN64_(__VA_ARGS__))))
#define ICFFI_SCAN64_(...) ICFFI_SCAN16_(ICFFI_SCAN16_(ICFFI_SCAN16_(ICFFI_SCAN16_(__VA_ARGS__))))
#define ICFFI_SCAN16_(...) ICFFI_SCAN4_(ICFFI_SCAN4_(ICFFI_SCAN4_(ICFFI_SCAN4_(__VA_ARGS__))))
#define ICFFI_SCAN4_(...) ICFFI_SCAN1_(ICFFI_SCAN1_(ICFFI_SCAN1_(__VA_ARGS__)))
#define ICFFI_SCAN1_(...) __VA_ARGS__
