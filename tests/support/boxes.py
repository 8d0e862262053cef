"""Short names for what tests ask of the engine in use."""

from confucius.host.engines import choose
from confucius.host.grading import grader


def engine():
    """The one under test, which CONFUCIUS_ENGINE names."""
    return choose()


def _with_engine(function):
    return lambda *arguments, **options: function(*arguments, engine=engine(), **options)


grade, grade_empty = _with_engine(grader.grade), _with_engine(grader.grade_empty)
grade_gold, grade_in_place = _with_engine(grader.grade_gold), _with_engine(grader.grade_in_place)


def find(labels):
    """The names of the boxes with these labels."""
    return [box.name for box in engine().find(labels)]


def reap(labels):
    return engine().reap(labels)


def present(image):
    return engine().present(image)


def drop(image):
    engine().drop(image)
