from icffi.runtime.stream cimport DeviceState, Stream

cpdef hold(Stream stream, objects)
cpdef dict held_by_graph(Stream stream)
