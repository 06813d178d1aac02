// A C program that uses the library of additions.cu. It prints each check that fails.
#include <stdio.h>

#include "additions.h"

static int failures;
#define CHECK(...) (void)((__VA_ARGS__) || (++failures, printf("line %d: %s\n", __LINE__, #__VA_ARGS__)))

static IcffiLaunchParams p;

typedef struct {
  IcffiNewArray base;
  int64_t columns;
  float memory[6];
} Request;

static int allocate(IcffiNewArray* self, int64_t ndim, const int64_t* shape, void** memory) {
  Request* request = (Request*)self;
  request->columns = shape[ndim - 1];
  *memory = request->memory;
  return 0;
}

int main(void) {
  const float start = 1;
  double seen[5];
  CHECK(!icffi_shaped(p, (IcffiInTensor_float_0){&start}, (IcffiInTensor_float_2_Rows){.strides = {2, 1}},
                      (IcffiInArray_float_Strided){.strides[15] = 3, .ndim = 16},
                      (IcffiAnywhere_Out_float){.on_host = true},
                      (IcffiOutArray_double){.ptr = seen, .ndim = 4}));
  CHECK(seen[0] == 1 && seen[1] == 2 && seen[2] == 3 && seen[3] == 1 && seen[4] == 4);

  Request request = {.base = {allocate}};
  int32_t number = 0;
  IcffiResult_int32_t result = {&number};
  IcffiOptional_float none = {0};
  CHECK(!icffi_sized(p, (IcffiNewArray_float){.request = &request.base}, result, 2, Rounding_auto_,
                     (IcffiStr){"abc", 3}, none));
  CHECK(number == 2 && request.columns == 3);

  IcffiHandle_Plan plan = {0};
  CHECK(!icffi_make_plan(p, 7, (IcffiResult_Handle_Plan){&plan}));
  CHECK(!icffi_plan_size(p, plan, result, none) && number == 7);
  CHECK(!icffilib_destroy(-1, plan.ptr, plan.destroy));

  IcffiInTensor_int32_t_1 x = {(int32_t[]){9}, {1}};
  void* arguments[] = {&p, &x, &result};
  size_t sizes[] = {sizeof p, sizeof x, sizeof result};
  CHECK(!icffilib_run("first_int32_t", -1, 3, arguments, sizes) && number == 9);
  return failures;
}
