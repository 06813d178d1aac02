"""Finding kernels and variables in preprocessed text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from icffi.toolchain.declarations import qualified, scan

DISTRACTIONS = [
    'const char* text = "__global__ void no() {";',
    "char brace = '{'; long big = 1'000'000;",
    'auto raw = R"x(} __global__ void no() { )" )x";',
    "struct A : B<decltype(x)> { A() : a{1}, b(2) {} friend __global__ void no(); };",
    "A& A::operator=(const A&) { return *this; }",
    "template <class T = int, bool = (1 > 0)> std::enable_if_t<sizeof(T) == 4, T> f(T x = {}) { return x; }",
    "auto lambda = [](int) { return 1; };",
    "__device__ bool operator<(A a, A b) { return true; }",
    "template <> __global__ void t<int>(int*) {}",
    "template __global__ void t<float>(float*);",
    "extern __shared__ float tile[];",
    "namespace alias = std; using namespace std;",
    "__device__ const int fixed = 3; constexpr __device__ int also = 4;",
    "__device__ float (*pointer)(float) = f;",
    "\n#pragma unroll {\n",
]


@pytest.mark.parametrize("before", DISTRACTIONS)
def test_other_declarations_hide_nothing_and_add_nothing(before):
    found = scan(f"{before} __global__ void k(int a) {{ }} __constant__ int v;")
    assert [qualified(each) for each in (*found.functions, *found.variables)] == ["k", "v"]


@pytest.mark.parametrize(
    ("text", "name", "parameters"),
    [
        ("void __attribute__((global)) __attribute__((launch_bounds(64, 2))) k(int a) {}", "k", "int a"),
        ("__global__ __launch_bounds__(f(1)) void k() noexcept {}", "k", ""),
        (
            'extern "C" { namespace a::b { [[deprecated]] __global__ void c::k(int a) {} } }',
            "a::b::c::k",
            "int a",
        ),
        ("__global__ void k(const __attribute__((grid_constant)) P p) {}", "k", "const P p"),
        ("template <int N = (2 > 1)> __global__ enable_if_t<f(N)> k(A<N, 2> a) {}", "k", "A < N , 2 > a"),
        (
            "__global__ void k(A<B<1>> a[8 >> 1], float e = 1e-5f + .5, int c = L'c' || 0) {}",
            "k",
            "A < B < 1 >> a [ 8 >> 1 ] , float e = 1e-5f + .5 , int c = L'c' || 0",
        ),
        ("__global__ auto k(int a) -> void {}", "k", "int a"),
    ],
)
def test_a_kernels_name_and_parameters(text, name, parameters):
    (function,) = scan(text).functions
    assert (qualified(function), function.parameters, function.is_internal) == (name, parameters, False)


def test_variables():
    text = """
        __constant__ float a = 1 < 2, b[2][3] = {{1}, {2}}, c{3};
        namespace { __device__ Pair<int, 2> d(4); }
        __attribute__((device)) __attribute__((managed)) __attribute__((aligned(16))) const char* e;
        __device__ struct { int x; } f;
        extern __device__ int g;
    """
    found = [(each.name, each.space[0], each.is_extern) for each in scan(text).variables]
    assert found == [*zip("abcdefg", "cccdmdd", [False] * 6 + [True], strict=True)]


def test_state_that_cannot_be_exported():
    text = """
        template <class T> __device__ T a; __device__ int (*b)[4]; __constant__ void (*no)();
        __device__ int next() { static int c; static const int no = 1; static __shared__ int no[2]; }
        struct S { static __device__ int f() { static __attribute__((device)) float d[2]; } };
        int host() { static int no; }
    """
    assert scan(text).other_variables == [*"abcd"]


WORDS = (
    '__global__ __device__ template namespace extern "C" static void k :: < > ( ) [ ] { } , ; = export_kernel'
)


@given(st.lists(st.sampled_from(WORDS.split()), max_size=14))
def test_text_that_does_not_compile_is_left_to_the_compiler(words):
    found = scan(" ".join(words))
    assert len(found.functions) <= words.count("__global__")
