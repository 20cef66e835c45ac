import pytest

from fastml import metrics, multiclass, stats
from tests.textbook.facts import Example


def test_rank_loss():
    example = Example("rank_loss")
    given = example.settings["labels"], example.settings["scores"]
    example.check("misordered_pairs", round(36 * metrics.rank_loss(*given), 9))
    example.check("rank_loss", metrics.rank_loss(*given))
    example.check("auc", metrics.roc_auc_score(*given))


def test_friedman_and_nemenyi():
    example = Example("friedman_nemenyi")
    ranks, names = example.settings["ranks"], example.settings["algorithms"]
    test, after = stats.friedman(ranks), stats.nemenyi(ranks, greater_is_better=False, names=names)
    example.check("tau_chi2", stats.friedman(ranks, form="chi2").statistic)
    example.check("tau_f", test.statistic)
    example.check("f_critical", test.critical_value)
    example.check("mean_ranks", after.mean_ranks)
    example.check("q_alpha", after.critical_value)
    example.check("critical_difference", after.critical_difference)
    example.check("different_pairs", list(map(list, after.different_pairs)))


@pytest.mark.parametrize("name", ["ecoc_binary", "ecoc_ternary"])
@pytest.mark.parametrize("decoding", ["hamming", "euclidean"])
def test_output_codes(name, decoding):
    example = Example(name)
    distances = multiclass.code_distances(**example.settings, decoding=decoding)
    example.check(decoding, distances)
    example.check("predicted_class", distances.argmin() + 1)
