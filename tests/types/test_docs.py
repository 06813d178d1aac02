"""The tables in docs/types.md are those of types.def. `python tests/types/test_docs.py` prints them."""

from pathlib import Path

from icffi.abi.dtypes import ELEMENTS, name_of


def table(*rows):
    head, *body = ("| " + " | ".join(map(str, row)) + " |\n" for row in rows)
    return f"\n{head}{'|---' * len(rows[0])}|\n{''.join(body)}\n"


def element_table():
    rows = [
        (
            f"`{row.cxx}`",
            f"`{row.header}`" if row.header else "",
            f"{row.size}, {row.align}",
            " or ".join(f"`{name_of(code)}`" for code, _ in row.accepted),
            f"{row.code & 255}, {row.code >> 8 & 255}, {row.code >> 16}",
        )
        for row in ELEMENTS.values()
        if not row.is_vector
    ]
    return table(("C++", "Header", "Size, alignment", "dtype", "DLPack code, bits, lanes"), *rows)


def vector_table():
    by_lane = {}
    for row in ELEMENTS.values():
        if row.is_vector:
            by_lane.setdefault(name_of(row.code), []).append(f"`{row.cxx}` ({row.size}, {row.align})")
    rows = [(f"`{lane}`", ", ".join(vectors)) for lane, vectors in by_lane.items()]
    return table(("dtype of a lane", "Vectors (size, alignment)"), *rows)


def test_the_tables_match_types_def():
    page = (Path(__file__).parents[2] / "docs" / "types.md").read_text("utf-8")
    assert element_table() in page
    assert vector_table() in page


if __name__ == "__main__":
    print(element_table() + vector_table())
