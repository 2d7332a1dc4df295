from walnut_edge import Detector
from walnut_edge.detect.contract import Accuracy
from walnut_edge.survey.summary import counting_error


def test_the_counting_error_is_the_models_own_or_none(toy_model):
    info = Detector(toy_model, 1).info
    older = {"images": 9, **dict.fromkeys(("precision", "recall", "f1", "map50", "map50_95"), 50)}

    def said(threshold=info.threshold, **fields):
        return counting_error(info.model_copy(update={"accuracy": Accuracy(**older, **fields)}), threshold)

    assert "has not been measured" in counting_error(info, info.threshold)
    assert "has not been measured" in said(data="green-fruit/val")
    measured = {"count_error": 12.34, "count_bias": -4}
    for words in ("12.3%", "-4.0%", "9 images", "not measured on walnuts"):
        assert words in said(data="green-fruit/val", **measured)
    assert "high" not in said(data="my-orchard/val", count_error=4, count_bias=-4)
    assert "apples" not in said(data="my-orchard/val", **measured)
    assert "does not hold at 0.9" in said(0.9, data="my-orchard/val", **measured)
