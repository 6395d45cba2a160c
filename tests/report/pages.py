"""Reads a report's page back into a tree, and has kernels whose pictures are known."""

import html.parser

import tilecc
import tilecc.language as T

VOID = {"meta", "col", "base", "wbr"}


class Node:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    def __getitem__(self, name):
        return self.attributes[name]

    @property
    def text(self):
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    def walk(self):
        for child in self.children:
            if isinstance(child, Node):
                yield child
                yield from child.walk()

    def all(self, tag, kind=None):
        return [node for node in self.walk() if node.tag == tag and kind in (None, *node.classes())]

    def classes(self):
        return self.attributes.get("class", "").split()

    def section(self, name, kernel=0):
        (found,) = (node for node in self.all("section") if node["id"] == f"{name}-{kernel}")
        return found

    def shapes(self):
        """By the text that pointing at them shows, the rectangles of a picture."""
        return [(group.all("title")[0].text, group.all("rect")) for group in self.all("g")]


class Parser(html.parser.HTMLParser):
    """Insists that every element is closed, in order."""

    def __init__(self):
        super().__init__()
        self.open = [Node("", [])]

    def handle_startendtag(self, tag, attributes):
        self.open[-1].children.append(Node(tag, attributes))

    def handle_starttag(self, tag, attributes):
        self.handle_startendtag(tag, attributes)
        if tag not in VOID:
            self.open.append(self.open[-1].children[-1])

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(text):
    parser = Parser()
    parser.feed(text)
    (root,) = parser.open
    return root


def page_of(function, target="sm_90a", **switches):
    return parse(tilecc.compile(function, target=target, pass_configs=switches).explain_html())


def box(rectangle):
    return tuple(float(rectangle[name]) for name in ("x", "y", "width", "height"))


def transpose(pitch):
    """One warp reads the columns of a tile whose rows are `pitch` words apart, and writes rows of a second."""

    @T.prim_func
    def turn(A: T.Tensor((32, 32), T.float32), B: T.Tensor((32, 32), T.float32), C: T.Tensor((32, 32), T.float32)):
        with T.Kernel(1, threads=32):
            early = T.alloc_shared((32, 32), T.float32)
            late = T.alloc_shared((32, 32), T.float32)
            held = T.alloc_fragment((32, 32), T.float32)
            T.annotate_layout({early: T.Layout((32, 32), lambda i, j: [i * pitch + j])})
            T.annotate_layout({held: T.Fragment((32, 32), forward_fn=lambda i, j: (j, i))})
            T.copy(A, early, disable_tma=True)
            for i, j in T.Parallel(32, 32):
                held[i, j] = early[j, i]
            T.copy(held, B)
            T.copy(held, late)
            T.copy(late, C, disable_tma=True)

    return turn
