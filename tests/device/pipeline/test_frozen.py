def test_a_repeated_picture_is_as_old_as_its_first_showing(serve, scene):
    api = serve(fitness={"frozen_after_s": 1000})
    api.show(scene((100, 100)), age_s=20)
    api.show(scene((100, 100)))
    assert api.result()["age_ms"] >= 20_000
    assert api.get("/v1/detections?max_age_ms=19000").json()["code"] == "stale"
    api.show(scene((100, 100), seed=1))
    assert api.result()["age_ms"] < 20_000


def test_a_repeated_picture_is_never_fresh(serve, scene):
    api = serve(fitness={"frozen_after_s": 1000})
    api.show(scene((100, 100)))
    api.show(scene((100, 100)), age_s=-20)  # as if it came well after the request
    assert api.get("/v1/detections?fresh=true&timeout_ms=10").status_code != 200


def test_a_long_freeze_and_a_covered_lens_keep_their_own_codes(serve, scene):
    api = serve(max_age_ms=19_000, fitness={"frozen_after_s": 1})
    for picture, code in ((scene(), "frozen"), (scene() * 0, "too-dark")):
        api.show(picture, age_s=20)
        api.show(picture)
        assert api.get("/v1/detections").json()["code"] == code
