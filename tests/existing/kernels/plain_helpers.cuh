#pragma once

__global__ void from_a_header(int* out) { *out = 7; }
