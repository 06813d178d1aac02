"""A plain model of matching shapes, and strategies that make signatures and calls to try a matcher on.

It shares no code with icffi: an expression is a tree here, and is only ever turned into text.
"""

from typing import NamedTuple

from hypothesis import strategies as st

LARGEST = 2**63 - 1
MOST_VARIADIC_AXES = 16
PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2}
NAMES, VARIADICS, INTEGERS = ("n", "m", "k"), ("batch", "rest"), ("width", "step")


class Word(NamedTuple):
    """One word of a shape. A tree is a number, "name", "{parameter}" or (operator, left, right)."""

    tree: object  # None for `_` and `...`
    is_variadic: bool = False
    broadcasts: bool = False


class Kernel(NamedTuple):
    """The shapes of the arrays x0, x1... and of the NewArrays out0, out1... It also takes INTEGERS."""

    arrays: tuple[tuple[Word, ...], ...]
    results: tuple[tuple[Word, ...], ...] = ()


class RefusedError(Exception):
    pass


def spell_tree(tree, least=0):
    if not isinstance(tree, tuple):
        return str(tree)
    operator, left, right = tree
    own = PRECEDENCE[operator]
    text = f"{spell_tree(left, own)}{operator}{spell_tree(right, own + 1)}"
    return f"({text})" if own < least else text


def spell(shape):
    return " ".join(
        ("..." if word.is_variadic else "_")
        if word.tree is None
        else "#" * word.broadcasts + "*" * word.is_variadic + spell_tree(word.tree)
        for word in shape
    )


def is_name(tree):
    return isinstance(tree, str) and not tree.startswith("{")


def evaluate(tree, values):
    if isinstance(tree, tuple):
        operator, left, right = tree[0], evaluate(tree[1], values), evaluate(tree[2], values)
        if operator in ("/", "//", "%"):
            if right == 0 or (operator == "/" and left % right):
                raise RefusedError(f"{left} {operator} {right}")
            value = left % right if operator == "%" else left // right
        else:
            value = {"+": left + right, "-": left - right, "*": left * right}[operator]
    else:
        value = tree if isinstance(tree, int) else values[tree.strip("{}")]
    if not -LARGEST - 1 <= value <= LARGEST:
        raise RefusedError("overflow")
    return value


def size_of(tree, values):
    if (size := evaluate(tree, values)) < 0:
        raise RefusedError("negative")
    return size


def line_up(shape, sizes):
    """Each word with a tuple of its sizes."""
    fixed = sum(not word.is_variadic for word in shape)
    most = fixed if fixed == len(shape) else MOST_VARIADIC_AXES
    if not fixed <= len(sizes) <= most:
        raise RefusedError("rank")
    left = list(sizes)
    for word in shape:
        yield word, tuple(left.pop(0) for _ in range(len(sizes) - fixed if word.is_variadic else 1))


def broadcast(shapes):
    rank = max(map(len, shapes))
    columns = [
        set(column) - {1} for column in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)
    ]
    if any(len(column) > 1 for column in columns):
        raise RefusedError("no broadcast")
    return tuple(min(column, default=1) for column in columns)


def match(kernel, shapes, integers):
    """The shapes of the results, or RefusedError. An Optional that is None has None for its shape."""
    present = [pair for pair in zip(kernel.arrays, shapes, strict=True) if pair[1] is not None]
    words = [pair for shape, sizes in present for pair in line_up(shape, sizes)]
    values = dict(integers)
    for name in {word.tree for word, _ in words if is_name(word.tree)}:
        whole = broadcast([sizes for word, sizes in words if word.tree == name])
        if any(word.tree == name and not word.broadcasts and sizes != whole for word, sizes in words):
            raise RefusedError(f"{name} differs")
        values[name] = whole if name in VARIADICS else whole[0]
    for word, sizes in words:
        if word.tree is not None and not is_name(word.tree):
            wanted = size_of(word.tree, values)
            if sizes[0] != wanted and not (word.broadcasts and sizes[0] == 1):
                raise RefusedError(f"{spell_tree(word.tree)} differs")
    return [result_shape(shape, values) for shape in kernel.results]


def result_shape(shape, values):
    sizes = []
    for word in shape:
        sizes += values[word.tree] if word.is_variadic else [size_of(word.tree, values)]
    if any(word.is_variadic for word in shape) and len(sizes) > MOST_VARIADIC_AXES:
        raise RefusedError("rank")
    return tuple(sizes)


def trees(names):
    leaves = st.sampled_from([0, 1, 2, 2, 3, 2**62, *names, *names, *(f"{{{each}}}" for each in INTEGERS)])
    operators = st.sampled_from(list(PRECEDENCE))
    return st.recursive(leaves, lambda inner: st.tuples(operators, inner, inner), max_leaves=4)


@st.composite
def _inserted(draw, shape, words):
    at = draw(st.integers(0, len(shape)))
    return (*shape[:at], *draw(st.lists(words, max_size=1)), *shape[at:])


@st.composite
def kernels(draw):
    """Valid ones: only names that the arrays give a value are computed with, or appear in results."""
    broadcasts = st.sampled_from([False, False, True])
    axes = st.builds(Word, st.sampled_from(NAMES), st.just(False), broadcasts) | st.just(Word(None))
    variadics = st.builds(Word, st.sampled_from(VARIADICS), st.just(True), broadcasts) | st.just(
        Word(None, True)
    )
    shapes = st.lists(axes, max_size=3).flatmap(lambda shape: _inserted(shape, variadics))
    arrays = draw(st.lists(shapes, min_size=1, max_size=3))
    known = {word.tree for shape in arrays for word in shape}
    computed = trees([name for name in NAMES if name in known])
    arrays = [
        draw(_inserted(shape, st.builds(Word, computed, st.just(False), broadcasts))) for shape in arrays
    ]
    results = draw(st.lists(st.lists(computed.map(Word), max_size=2), max_size=2))
    if batches := [Word(name, True) for name in VARIADICS if name in known]:
        results = [draw(_inserted(shape, st.sampled_from(batches))) for shape in results]
    return Kernel(tuple(arrays), tuple(map(tuple, results)))


@st.composite
def calls(draw, kernel):
    """The arrays' shapes and the integers: most match or nearly do. No size is above 64."""
    sizes = st.sampled_from([2, 4, 1, 3, 6, 0])
    integers = {name: draw(sizes | st.sampled_from([2, 1, -1, LARGEST])) for name in INTEGERS}
    values = integers | {name: draw(sizes) for name in NAMES}
    values |= {name: draw(st.lists(sizes, max_size=2)) for name in (*VARIADICS, None)}
    shapes = []
    for shape in kernel.arrays:
        own = []
        for word in shape:
            if word.is_variadic:
                part = values[word.tree][draw(st.integers(0, int(word.broadcasts))) :]
            else:
                try:
                    part = [draw(sizes) if word.tree is None else min(size_of(word.tree, values), 64)]
                except RefusedError:
                    part = [1]
            own += [1 if word.broadcasts and draw(st.booleans()) else size for size in part]
        shapes.append(own)
    if draw(st.integers(0, 2)) == 2:
        own = draw(st.sampled_from(shapes))
        at = draw(st.integers(0, len(own)))
        own[at : at + draw(st.integers(0, 1))] = draw(st.lists(sizes, max_size=1))
    return [tuple(own) for own in shapes], integers
