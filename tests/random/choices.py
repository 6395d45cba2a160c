"""The random decisions behind one program, kept as a tree so that they can be replayed and shrunk.

Any tree at all gives a valid program, and smaller numbers give a simpler one. So shrinking needs to know nothing about
kernels: it drops subtrees and lowers numbers for as long as the failure stays.
"""

import copy
import random


class Choices:
    """Draws from `source` while recording; without one, replays what was recorded and then zeros."""

    def __init__(self, source=None):
        self.source = source
        self.numbers = []
        self.children = []
        self.next = 0

    @classmethod
    def seeded(cls, seed):
        return cls(random.Random(seed))

    def replayed(self):
        twin = Choices()
        twin.numbers = list(self.numbers)
        twin.children = [child.replayed() for child in self.children]
        return twin

    def below(self, limit):
        if self.next == len(self.numbers):
            self.numbers.append(self.source.randrange(limit) if self.source else 0)
        self.numbers[self.next] %= limit
        self.next += 1
        return self.numbers[self.next - 1]

    def between(self, least, most):
        return least + self.below(most - least + 1)

    def chance(self, percent):
        return self.below(100) >= 100 - percent

    def pick(self, options):
        return options[self.below(len(options))]

    def parts(self, least, most):
        """Independent choices for each of a random number of parts."""
        if self.source:
            self.children = [Choices(self.source) for _ in range(self.source.randint(least, most))]
        return self.children

    def nodes(self):
        return [self, *(node for child in self.children for node in child.nodes())]


def _drop(node, index):
    del node.children[index]


def _hoist(node, index):
    node.children[index : index + 1] = node.children[index].children


def _lower(how):
    def edit(node, index):
        node.numbers[index] = how(node.numbers[index])

    return edit


EDITS = [
    ("children", _drop),
    ("children", _hoist),
    ("numbers", _lower(lambda number: 0)),
    ("numbers", _lower(lambda number: number // 2)),
    ("numbers", _lower(lambda number: max(number - 1, 0))),
]


def shrink(choices, render, fails, attempts=600):
    """The simplest choices found whose rendering still `fails`. Each distinct rendering is tried once."""
    best = choices.replayed()
    seen = {render(best.replayed())}
    improved = True
    while improved:
        improved = False
        for field, edit in EDITS:
            place = 0
            while place < len(best.nodes()):
                for index in reversed(range(len(getattr(best.nodes()[place], field)))):
                    candidate = copy.deepcopy(best)
                    edit(candidate.nodes()[place], index)
                    case = render(candidate.replayed())
                    if case in seen:
                        continue
                    if len(seen) > attempts:
                        return best
                    seen.add(case)
                    if fails(case):
                        best, improved = candidate, True
                place += 1
    return best
