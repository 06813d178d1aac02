"""Calls a library as a C host would, with the layouts of docs/abi.md and none of icffi's dispatcher."""

import ctypes
import json
from ctypes import CFUNCTYPE, POINTER, c_int, c_int64, c_size_t, c_uint64, c_void_p

import numpy as np

MOST_AXES = 16
ALLOCATE_ARRAY = CFUNCTYPE(c_int, c_void_p, c_int64, POINTER(c_int64), POINTER(c_void_p))
ALLOCATE = CFUNCTYPE(c_void_p, c_void_p, c_uint64, c_void_p)
RELEASE = CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)


class CallError(Exception):
    def __init__(self, status, name, text):
        super().__init__(f"{name}: {text}")
        self.status = status


def words(*values):
    return np.array(values, np.int64)


def address(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.ptr


def buffer(array):
    return words(address(array), array.size)


def tensor(array, *, strided=False, variadic=False):
    padding = [0] * (MOST_AXES - array.ndim) * variadic
    strides = [stride // array.itemsize for stride in array.strides] + padding if strided else []
    return words(address(array), *array.shape, *padding, *strides, *[array.ndim] * variadic)


def result(array):
    return words(address(array))


class NewArray:
    """A NewArray<float> and its IcffiNewArray."""

    def __init__(self, status=0):
        self.arrays = []

        def allocate(_, ndim, shape, memory):
            self.arrays.append(np.full(shape[:ndim], np.nan, np.float32))
            memory[0] = address(self.arrays[-1])
            return status

        self._request = ALLOCATE_ARRAY(allocate)
        self.argument = words(*[0] * (MOST_AXES + 2), ctypes.addressof(self._request))


class Allocator(ctypes.Structure):
    _fields_ = (("allocate", ALLOCATE), ("release", RELEASE))


class Library:
    def __init__(self, path):
        self.c = ctypes.CDLL(str(path))
        self.c.icffilib_find.restype = c_void_p
        self.description = json.loads(self._text(self.c.icffilib_describe))
        self.entries = {entry["name"]: entry for entry in self.description["entries"]}

    def _text(self, function):
        text = ctypes.create_string_buffer(function(None, c_size_t(0)) + 1)
        function(text, c_size_t(len(text)))
        return text.value.decode()

    def _check(self, status):
        if status:
            name, text = self._text(self.c.icffilib_last_error_name), self._text(self.c.icffilib_last_error)
            raise CallError(status, name, text)

    def call(self, name, *arguments, stream=0, allocator=None):
        """Each argument is a NumPy array or scalar that holds its bytes."""
        held = [words(0, 0, 0, 0, stream), *map(np.array, arguments)]
        pointers = (c_void_p * len(held))(*map(address, held))
        if allocator:
            kernel = c_void_p(self.c.icffilib_find(name.encode()))
            self._check(self.c.icffilib_call_with(kernel, -1, pointers, ctypes.byref(allocator)))
        else:
            sizes = (c_size_t * len(held))(*(each.nbytes for each in held))
            self._check(self.c.icffilib_run(name.encode(), -1, c_size_t(len(held)), pointers, sizes))

    def destroy(self, handle):
        self._check(self.c.icffilib_destroy(0, *(c_void_p(int(word)) for word in handle)))
