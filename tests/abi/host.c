// A C program that uses the library in everything/. It prints each check that fails.
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "everything.h"

static int failures;
#define CHECK(...) (void)((__VA_ARGS__) || (++failures, printf("line %d: %s\n", __LINE__, #__VA_ARGS__)))
#define COUNT(array) (sizeof array / sizeof *array)
#define SEEN(array) ((IcffiOut_double){memset(seen, 0, sizeof seen), COUNT(array)})

static const IcffiLaunchParams p;
static double seen[16];
static char text[4096];

static void pass_every_kind(void) {
  const double scalars[] = {1, 1.5, -5e9, 2, 2.5, 3, 4, 5, 6, 7};
  CHECK(!icffi_scalars(p, true, (Icffi_half){0x3E00}, -5000000000, (Icffi_bfloat16){0x4000}, 2.5f,
                       (Icffi_fp8_e4m3){0x44}, (Icffi_complex_float){4, 5}, (Icffi_complex_double){6, 7},
                       SEEN(scalars)));
  CHECK(!memcmp(seen, scalars, sizeof scalars));

  const double vectors[] = {3, 4, 6, 1, 2, 7, 10, 12, 13};
  CHECK(!icffi_vectors(p, (Icffi_char3){1, 2, 3}, (Icffi_float3){4, 5, 6}, &(Icffi_half2){{0x3C00}, {0x4000}},
                       (Icffi_int4){7, 8, 9, 10}, (Icffi_double2){11, 12}, (Icffi_float1){13},
                       SEEN(vectors)));
  CHECK(!memcmp(seen, vectors, sizeof vectors));

  const double structs[] = {1, 2, 3, 1.5, 5, 6, 7, 2, 9, 10, 7, 12};
  Config config = {.corners[1].y = 9, .weights.len = 10, .mode = Mode_exact, .grid[1][2] = 12};
  CHECK(!icffi_structs(p, (Gapped){1, 2}, (Mixed){3, {0x3E00}, 5}, (Packed){'a', 6}, (Aligned){7},
                       &(Paired){{{0}, {0x4000}}}, config, SEEN(structs)));
  CHECK(!memcmp(seen, structs, sizeof structs));

  const double holders[] = {1, 2, 3, 4, 5, 6, 7, 8};
  CHECK(!icffi_holders(
      p, (IcffiOptional_float){2, true}, (IcffiList_In_float){(IcffiIn_float[2]){[1].len = 3}, 2},
      (IcffiHostIn_int32_t){(int32_t[]){0, 0, 4}, 3}, (IcffiInTensor_float_2){.shape[1] = 5},
      (IcffiInTensor_float_3_Rows){.strides[1] = 6}, (IcffiOutTensor_float_1_Strided){.strides = {7}},
      (IcffiCUtensorMap){.opaque[15] = 8}, SEEN(holders)));
  CHECK(!memcmp(seen, holders, sizeof holders));

  int32_t code = 0;
  Point point = {0};
  CHECK(!icffi_results(p, Mode_None, Wide_huge, (IcffiResult_int32_t){&code}, (IcffiResult_Point){&point}));
  CHECK(code == 201 && point.x == 3 && point.y == 4);
  CHECK(!icffi_café(p, (Größe){.restrict_ = 1, .höhe = 2}, (IcffiResult_int32_t){&code}) && code == 3);
}

static bool last_error_has(const char* words) {
  icffilib_last_error(text, sizeof text);
  return strstr(text, words);
}

static void* fail_elsewhere(void* unused) {
  CHECK(icffilib_last_error(NULL, 0) == 0);
  CHECK(icffilib_run("elsewhere", -1, 0, NULL, NULL) && last_error_has("elsewhere"));
  return unused;
}

static void run_by_name(void) {
  float xs[] = {1, 2, 3}, ys[] = {10, 20, 30}, a = 2;
  IcffiLaunchParams launch = {0};
  IcffiIn_float x = {xs, 3};
  IcffiOut_float y = {ys, 3};
  void* arguments[] = {&launch, &x, &y, &a};
  size_t sizes[] = {sizeof launch, sizeof x, sizeof y, sizeof a};

  CHECK(!icffi_saxpy(launch, x, y, a) && ys[2] == 36);
  CHECK(icffilib_run("saxpy", -1, 3, arguments, sizes) && last_error_has("takes 4 arguments"));
  CHECK(icffilib_run("saxpy", -1, 4, arguments, (size_t[]){40, 16, 16, 8}) &&
        last_error_has("must be 4 bytes"));
  CHECK(icffilib_run("saxpy", -1, 4, (void*[]){&launch, &x, NULL, &a}, sizes) &&
        last_error_has("argument 2"));
  CHECK(icffilib_run("never_defined", -1, 4, arguments, sizes) && last_error_has("no kernel is named"));
  CHECK(ys[2] == 36);
  CHECK(!icffilib_run("saxpy", -1, 4, arguments, sizes) && ys[2] == 42 && !icffilib_last_error(NULL, 0));
  CHECK(!icffilib_call(icffilib_find("saxpy"), -1, arguments) && ys[2] == 48 && !icffilib_find("axpy"));

  x.len = 2;
  CHECK(icffilib_run("saxpy", -1, 4, arguments, sizes));
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, fail_elsewhere, NULL) && !pthread_join(thread, NULL));
  CHECK(last_error_has("größe: 2 and 3"));
  CHECK(icffilib_last_error_name(text, sizeof text) && !strcmp(text, "refused"));

  const char* cuts[] = {"####", "", "g", "gr", "gr", "grö", "grö", "größ"};
  for (size_t capacity = 0; capacity < COUNT(cuts); ++capacity) {
    char cut[16] = "####";
    CHECK(icffilib_last_error(cut, capacity) == strlen("größe: 2 and 3"));
    CHECK(!strcmp(cut, cuts[capacity]) && cut[capacity] == (capacity < 4 ? '#' : 0));
  }
}

int main(int argc, char** argv) {
  CHECK(icffilib_abi_version() == ICFFI_ABI_VERSION);
  static char whole[1 << 16];
  size_t length = icffilib_describe(whole, sizeof whole);
  CHECK(length == strlen(whole) && length > sizeof text);
  for (size_t capacity = 1; capacity < sizeof text; capacity += 37) {
    text[capacity] = '#';
    CHECK(icffilib_describe(text, capacity) == length && text[capacity] == '#');
    CHECK(strlen(text) + 4 >= capacity && !strncmp(text, whole, strlen(text)));
  }
  pass_every_kind();
  if (argc > 1 && !strcmp(argv[1], "cpu")) run_by_name();  // A cuda library would need a driver.
  for (size_t index = 0; index < icffilib_kernel_count(); ++index) {
    icffilib_kernel_name(index, text, sizeof text);
    puts(text);
  }
  CHECK(!icffilib_kernel_name(icffilib_kernel_count(), text, sizeof text) && !*text);
  return failures;
}
