"""The float64 evaluation, called with `matmul`'s arguments."""

from emugpu.api.exact import evaluation_of


def evaluate(src, weights, **keywords):
    evaluation = evaluation_of(src, weights, **keywords)
    return evaluation.result(evaluation.whole)
