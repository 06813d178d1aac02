"""Turning preprocessed CUDA into the C++ that include/icffi/cpu.h runs. Every line keeps its number."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise

from icffi.abi.parameter_text import unescape
from icffi.errors import BuildError
from icffi.toolchain import gpu_libraries
from icffi.toolchain.preprocessed import Chunk, chunks_of

_CPU = "::icffi::cpu::"
_QUALIFIERS = re.compile(r"\b__(?:host|device)__\b")
_BUILTINS = ("threadIdx", "blockIdx", "blockDim", "gridDim")
_KERNEL_SYNTAX = re.compile(r"__global__|__shared__|<<\s*<|threadIdx\.|blockIdx\.")
_TOKEN = re.compile(
    r"""(?P<gap>(?:\s|^\#.*)*)
    (?P<token>(?:u8|[uUL])?R"(?P<fence>[^(]*)\((?s:.*?)\)(?P=fence)"
      |"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'|\d(?:[\w.]|'\w)*|(?:\w|\\[uU])+|::|->|\S|\Z)""",
    re.MULTILINE | re.VERBOSE,
)
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
_ATTRIBUTES = ("__attribute__", "alignas", "__launch_bounds__", "decltype")
_BEFORE_A_STATEMENT = ("return", "else", "do", "if", "while", "for", "switch", "constexpr")
_ASM = ("asm", "__asm", "__asm__")
_TYPE_QUALIFIERS = ("const", "volatile", "__restrict__", "__restrict")
_GPU_ONLY_HEADERS = {
    r"cub/.*": "CUB",
    r"thrust/.*": "Thrust",
    r"mma\.h": "tensor cores (mma.h)",
    r"cooperative_groups(\.h|/.*)": "cooperative groups",
    r"cuda/ptx": "inline PTX (cuda::ptx)",
    r"cuda/(barrier|pipeline)|cuda_(awbarrier|pipeline)\w*\.h": "asynchronous copies and barriers",
    r"(cublas|cufft|curand|cusolver|cusparse|cudnn|nccl|npp)\w*\.h": "a GPU library",
}
_INCLUDE_FOLDER = re.compile(r".*/include/(?:cccl/)?")


def unsupported(file: str, line: int, construct: str, remedy: str = "") -> BuildError:
    remedy = remedy or "Keep it under #ifndef ICFFI_TARGET_CPU"
    return BuildError(
        f"{file}:{line}: error: the cpu target cannot run {construct}. "
        f"{remedy}, or limit the file with ICFFI_ONLY(cuda)"
    )


def _is_identifier(word: str) -> bool:
    return unescape(word).isidentifier()


def _refuse_gpu_only_headers(chunks: list[Chunk]) -> None:
    library = None  # the last header of a GPU library, at any depth and on any include path
    # The marker that returns from a header gives the line after its #include.
    for header, includer in pairwise(chunks):
        if "2" not in includer.flags:
            continue
        if gpu_libraries.HEADER.fullmatch(os.path.basename(header.file)):
            library = os.path.basename(header.file)
        if "3" in includer.flags or gpu_libraries.HEADER.fullmatch(os.path.basename(includer.file)):
            continue
        if library:
            raise unsupported(includer.file, max(includer.line - 1, 1), f"a GPU library: <{library}>")
        if "3" in header.flags:
            name = _INCLUDE_FOLDER.sub("", header.file)
            for pattern, construct in _GPU_ONLY_HEADERS.items():
                if re.fullmatch(pattern, name):
                    raise unsupported(includer.file, includer.line - 1, f"{construct}: <{name}>")


class _Tokens:
    """The tokens of the files that hold CUDA syntax. All other text rides along in the gaps before them."""

    def __init__(self, chunks: list[Chunk]) -> None:
        cuda_files = {
            chunk.file
            for chunk in chunks
            if _KERNEL_SYNTAX.search(chunk.text)
            or ("3" not in chunk.flags and _QUALIFIERS.search(chunk.text))
        }
        self.words: list[str] = []  # as they were read
        self._gaps: list[str] = []
        self._places: list[tuple[Chunk, int]] = []
        skipped: list[str] = []
        for chunk in chunks:
            if chunk.file not in cuda_files:
                skipped.append(_QUALIFIERS.sub("", chunk.text))
                continue
            for match in _TOKEN.finditer(chunk.text):
                skipped.append(match["gap"])
                if match["token"]:
                    self.words.append(match["token"])
                    self._gaps.append("".join(skipped))
                    self._places.append((chunk, match.start("token")))
                    skipped.clear()
        self._tail = "".join(skipped)
        self.output = list(self.words)  # as they will be written
        self.partner: dict[int, int] = {}
        opened = []
        for at, word in enumerate(self.words):
            if word in _OPENING:
                opened.append(at)
            elif word in _CLOSING and opened:
                self.partner[at] = opened.pop()
                self.partner[self.partner[at]] = at

    def __getitem__(self, at: int) -> str:
        return self.words[at] if 0 <= at < len(self.words) else ""

    def place(self, at: int) -> tuple[str, int]:
        chunk, offset = self._places[at]
        return chunk.file, chunk.line + chunk.text.count("\n", 0, offset) - 1

    def onward(self, at: int) -> Iterator[int]:
        """Positions from `at` to the enclosing bracket's end, stepping over what other brackets hold."""
        while self[at] and self[at] not in _CLOSING:
            yield at
            at = self.partner.get(at, at) + 1

    def statement_start(self, at: int) -> int:
        while self[at - 1] not in ("", ";", "}", ":", *_OPENING):
            at = self.partner.get(at - 1, at - 1)
        return at

    def spell(self, words: list[str], start: int, end: int) -> str:
        return "".join(" " * bool(self._gaps[at]) + words[at] for at in range(start, end))

    def take(self, start: int, end: int) -> str:
        """Remove these tokens, leaving their line breaks behind, and return them as one line."""
        taken = self.spell(self.output, start, end)
        self.output[start:end] = [""] * (end - start)
        return taken

    def text(self) -> str:
        return "".join(gap + word for gap, word in zip(self._gaps, self.output, strict=True)) + self._tail


class _Rewriter:
    def __init__(self, tokens: _Tokens, rdc: bool) -> None:
        self.tokens = tokens
        self.rdc = rdc
        self.device_code = range(0)  # the outermost device function seen last
        self.runs_on_host = False  # that function is also __host__
        self.extern_variables: set[str] = set()
        self.dynamic_shared: set[tuple[int, str]] = set()  # by scope, where a name may be declared again
        self.scopes = [-1]

    def run(self) -> str:
        tokens = self.tokens
        in_device_code = {"volatile": self.volatile, "while": self.loop} | dict.fromkeys(_ASM, self.assembly)
        for at, word in enumerate(tokens.words):
            if word == "{":
                self.scopes.append(at)
            elif word == "}" and len(self.scopes) > 1:
                self.scopes.pop()
            elif word in ("__global__", "__device__"):
                self.declaration(at)
            elif word == "__host__" or (word == "__noinline__" and tokens[at - 1] not in ("(", ",", "::")):
                tokens.take(at, at + 1)
            elif word == "__launch_bounds__":
                tokens.take(at, tokens.partner.get(at + 1, at) + 1)
            elif word in _BUILTINS:
                self.builtin(at)
            elif word == "__shared__":
                self.shared_variable(at)
            elif word == tokens[at + 1] == tokens[at + 2] == "<" and tokens[at - 1] != "operator":
                self.launch(at)
            elif word in ("__cluster_dims__", "__block_size__"):
                raise unsupported(*tokens.place(at), f"thread block clusters ({word})")
            elif word in in_device_code and at in self.device_code and not self.runs_on_host:
                in_device_code[word](at)
        return tokens.text()

    def builtin(self, at: int) -> None:
        tokens = self.tokens
        if tokens[at - 1] == "=" or (tokens[at + 1] == "." and tokens[at - 1] not in (".", "->", "::")):
            tokens.output[at] = f"{_CPU}resolve({tokens.output[at]})"

    def declaration(self, at: int) -> None:
        tokens = self.tokens
        tokens.take(at, at + 1)
        is_function, in_initializers, end = tokens[at - 1] == "]", False, at
        for end in tokens.onward(at):
            word, before = tokens[end], tokens[end - 1]
            is_function |= word == "operator" or (word == "(" and before not in _ATTRIBUTES)
            in_initializers |= word == ":"
            initializes_member = in_initializers and before not in (")", "}", ".")
            if word == ";" or (word == "{" and not initializes_member) or (word == "=" and not is_function):
                break
        start = tokens.statement_start(at)
        head = tokens.words[start:end]
        if not is_function:
            self.device_variable(at, head)
        elif tokens[end] == "{" and end in tokens.partner:
            if at not in self.device_code:
                self.device_code = range(at, tokens.partner[end])
                self.runs_on_host = "__host__" in head
            if tokens[at] == "__global__":
                self.kernel_body(start, end)
            elif not self.rdc and not {"__host__", "inline", "__inline", "__inline__"} & set(head):
                self.specify(at, "inline")  # so it is compiled only if used, as under nvcc

    def specify(self, at: int, specifier: str) -> None:
        """Put a specifier in a qualifier's place, unless that is one of the few where C++ allows none."""
        if self.tokens[at - 1] not in ("*", "&", "]", ")", "__device__"):
            self.tokens.output[at] = specifier

    def device_variable(self, at: int, head: list[str]) -> None:
        """Without rdc each file has its own, as under nvcc."""
        name = next((word for word in reversed(head[: [*head, "["].index("[")]) if _is_identifier(word)), "")
        if "extern" in head:
            self.extern_variables.add(name)
        other_linkage = {"static", "inline", "template", "__shared__"} & set(head)
        if not (self.rdc or other_linkage or name in self.extern_variables):
            self.specify(at, "static")

    def kernel_body(self, start: int, brace: int) -> None:
        tokens = self.tokens
        bounds = "()"
        for at in range(start, brace):
            if tokens[at] == "__launch_bounds__":
                bounds = tokens.spell(tokens.words, at + 1, tokens.partner.get(at + 1, at) + 1)
        tokens.output[brace] = f"{{ {_CPU}run(__func__, {_CPU}launch_bounds{bounds}, [=]() mutable -> void {{"
        tokens.output[tokens.partner[brace]] = "}); }"

    def launch(self, at: int) -> None:
        tokens = self.tokens
        if at in self.device_code:
            raise unsupported(*tokens.place(at), "a launch from device code")
        closers = (end for end in tokens.onward(at) if tokens.words[end : end + 4] == [">", ">", ">", "("])
        end = next(closers, None)
        if end is None or end + 3 not in tokens.partner:
            return  # the compiler reports the syntax error
        start = self.kernel_start(at)
        config = tokens.take(at + 3, end)
        tokens.take(at, end + 3)
        tokens.output[start] = f"({_CPU}Launch({config}), {tokens.output[start]}"
        tokens.output[tokens.partner[end + 3]] += ")"

    def kernel_start(self, at: int) -> int:
        """Where the expression that ends before `at` begins: `k`, `ns::k<T, 2>`, `table[i]`, `(*p)`."""
        tokens = self.tokens

        def is_name(word: str) -> bool:
            return _is_identifier(word) and word not in _BEFORE_A_STATEMENT

        while True:
            at -= 1
            if tokens[at] == ">":
                depth = 1
                while depth and at > 0:
                    at = tokens.partner.get(at - 1, at - 1)
                    depth += (tokens[at] == ">") - (tokens[at] == "<")
            elif tokens[at] in (")", "]"):
                at = tokens.partner.get(at, at)
                if tokens[at] == "(" and not (is_name(tokens[at - 1]) or tokens[at - 1] in (">", "]")):
                    return at
            else:
                at -= tokens[at - 1] == "template"
                if tokens[at - 1] not in ("::", ".", "->"):
                    return at
                at -= 1
                if tokens[at] == "::" and not (is_name(tokens[at - 1]) or tokens[at - 1] == ">"):
                    return at

    def shared_variable(self, at: int) -> None:
        """The declaration becomes a typedef, and each name a reference to its core's copy.

        The references are thread_local, so that a lambda's [=] does not copy what they refer to.
        """
        tokens = self.tokens
        start = tokens.statement_start(at)
        positions = []
        for end in tokens.onward(start):
            positions.append(end)
            if tokens[end] == ";":
                break
        words = [tokens[position] for position in positions]
        for position in positions:
            if tokens[position] in ("extern", "static", "__shared__", "__device__"):
                tokens.take(position, position + 1)
            elif tokens[position] in ("__attribute__", "alignas") and "{" not in words:
                tokens.take(position, tokens.partner.get(position + 1, position) + 1)  # all are well aligned
            elif tokens[position] == "[" and tokens[position + 1] == "[":
                tokens.take(position, tokens.partner.get(position, position) + 1)
        tokens.output[start] = f"typedef {tokens.output[start]}"
        for position in self.declared_names(positions):
            name, kind = tokens[position], f"icffi_shared_{position}"
            tokens.output[position] = kind
            if "extern" in words:
                if (self.scopes[-1], name) in self.dynamic_shared:
                    continue
                self.dynamic_shared.add((self.scopes[-1], name))
                address, before = f"{_CPU}dynamic_shared()", ""
            else:
                memory = f"{kind}_memory"
                before = f"static thread_local {_CPU}SharedMemory {memory}({_CPU}shared_size<{kind}>());"
                address = f"{_CPU}at_file_scope({memory}).data"
                if at in self.device_code:
                    address, before = f"{memory}.data", f"{before} {_CPU}claim({memory});"
            tokens.output[end] += f" {before} static thread_local {kind}& {name} = *({kind}*){address};"

    def declared_names(self, positions: list[int]) -> Iterator[int]:
        """Each declarator's name: the last one outside template arguments."""
        tokens, depth, name = self.tokens, 0, None
        for at in positions:
            word = tokens[at]
            depth += (word == "<") - (word == ">")
            if depth == 0 and word in (",", ";") and name is not None:
                yield name
            elif depth == 0 and (word == "=" or (word == "(" and tokens[at - 1] not in _ATTRIBUTES)):
                remedy = "Declare it as `__shared__ Type name[size];` with no initializer"
                raise unsupported(*tokens.place(at), "this form of __shared__ declaration", remedy)
            elif depth == 0 and _is_identifier(word) and word not in _ATTRIBUTES:
                name = at

    def assembly(self, at: int) -> None:
        tokens = self.tokens
        opening = next((end for end in tokens.onward(at) if tokens[end] == "("), at)
        closing = tokens.partner.get(opening, opening)
        inside = tokens.words[opening + 1 : closing]
        is_compiler_barrier = set(inside) <= {'""', ":", "::", '"memory"'}
        if not is_compiler_barrier:
            tokens.take(at, closing + 1)
            tokens.output[at] = f"{_CPU}inline_ptx()"

    def loop(self, at: int) -> None:
        """A `while` with nothing after it may be waiting for another thread, which needs a turn."""
        tokens = self.tokens
        end = tokens.partner.get(at + 1, at)
        is_idle = tokens[end + 1] in (";", "continue") or tokens.words[end + 1 : end + 3] == ["{", "}"]
        if is_idle and tokens[at + 2] not in ("0", "false"):
            tokens.output[at + 1] += f"{_CPU}poll(), "

    def volatile(self, at: int) -> None:
        """Let the other threads catch up before each use of volatile memory.

        Such code either waits for another thread or counts on a warp's lanes moving in step.
        """
        tokens = self.tokens
        if tokens[at - 1] in _ASM or tokens[tokens.statement_start(at)] in ("typedef", "using"):
            return
        if tokens[at - 1] == "<" and tokens[at - 2].endswith("_cast"):
            opening = next((end for end in tokens.onward(at) if tokens[end] == "("), at)
            tokens.output[opening] += f"{_CPU}pause(), "
            return
        for end in tokens.onward(at):
            if tokens[end] in (",", ";", "=", "[", "{", "(", ">"):
                break
        else:
            end += 1
        name = tokens[end - 1]
        if tokens[end] == ")" and name in (
            "*",
            "&",
        ):  # a cast: its operand's first name stands for the access
            first = next(i for i in range(end + 1, len(tokens.words) + 1) if tokens[i] not in ("(", "&", "*"))
            if _is_identifier(tokens[first]) and tokens[first + 1] not in ("(", "*", "<", "::"):
                self.pause_before(first)
        elif _is_identifier(name) and name not in _TYPE_QUALIFIERS and tokens[end] not in ("(", ">"):
            is_parameter = self.scopes[-1] not in self.device_code
            stop = self.device_code.stop if is_parameter else tokens.partner.get(self.scopes[-1], end)
            for use in range(end, stop):
                if tokens[use] == name and tokens[use - 1] not in (".", "->", "::"):
                    self.pause_before(use)

    def pause_before(self, at: int) -> None:
        self.tokens.output[at] = f"({_CPU}pause(), {self.tokens.output[at]})"


def rewrite(preprocessed: str, rdc: bool = False) -> str:
    """C++ for the output of `g++ -E`. Raises BuildError for what the cpu target cannot run."""
    chunks = list(chunks_of(re.sub(r"\b__constant__\b", "__device__", preprocessed)))
    _refuse_gpu_only_headers(chunks)
    return _Rewriter(_Tokens(chunks), rdc).run()
