from bsiwatch.clinical.events import Patient
from bsiwatch_service.store import keys
from tests.support.events import admission, at, discharge, observation, vitals
from tests.support.processes import eventually


def pass_time(service, hour):
    service.post([observation("someone else", at(hour))])


def official(service):
    return service.get("p1", "history", official=True)["scores"]


def test_silence_shows_in_the_hourly_scores_and_the_census(replaying):
    replaying.post([admission(), *vitals(time=at(0.5))])
    replaying.post([admission("p2", at(8)), *vitals("p2", at(8))])
    assert [each["status"] for each in official(replaying)] == ["scored"] * 6 + [
        "insufficient_data"
    ] * 2
    assert official(replaying)[0]["at"] == "2026-03-02T08:59:59.999999Z"
    census = replaying.http.get("/v1/census").json()["patients"]
    assert [(each["patient"], each["risk"] is None) for each in census] == [
        ("p1", True),
        ("p2", False),
    ]


def test_a_logged_score_never_changes(replaying):
    replaying.post([admission(), *vitals(time=at(0.5))])
    pass_time(replaying, 2)
    before = official(replaying)
    replaying.post([observation(time=at(0.7), variable="temperature", value=40)])
    pass_time(replaying, 3)
    *same, new = official(replaying)
    assert same == before
    assert new["risk"] > before[-1]["risk"]


def test_a_backfilled_stay_gets_no_official_scores_for_the_past(replaying):
    pass_time(replaying, 50)
    replaying.post([admission(), *vitals(time=at(49))])
    pass_time(replaying, 51)
    assert [each["icu_hour"] for each in official(replaying)] == [51]


def test_scoring_stops_at_discharge_and_resumes_on_readmission(replaying):
    replaying.post([admission(), *vitals(), discharge("p1", at(2.5))])
    pass_time(replaying, 10)
    replaying.post([admission(time=at(10.5), stay="s2")])
    pass_time(replaying, 12)
    hours = [(each["stay"], each["icu_hour"]) for each in official(replaying)]
    assert hours == [("s1", 1), ("s1", 2), ("s2", 11), ("s2", 12)]


def test_state_is_dropped_after_the_retention_and_cannot_come_back(replaying):
    first = observation(id="a", value=150)
    replaying.post(
        [admission(), first, observation(id="a", status="corrected", recorded_at=at(30))]
    )
    replaying.post([*vitals(time=at(31)), discharge("p1", at(32))])
    pass_time(replaying, 24 * 7 + 20)
    assert replaying.post([first])["duplicates"] == 1
    pass_time(replaying, 24 * 9)
    assert replaying.post([first])["journalled_only"] == [0]
    assert replaying.get("p1", "observations")["observations"] == []
    place = keys.PatientKeys(Patient("", "p1"))
    with replaying.redis() as client:
        assert not client.exists(*(place.key_prefix + k for k in (keys.VERSIONS, keys.CHANGES)))
    assert len(official(replaying)) == 32


def test_the_wall_clock_closes_hours_with_no_request(replaying, ago):
    replaying.post([admission(time=ago(3)), *vitals(time=ago(3))])
    replaying.process.terminate()
    assert replaying.process.wait() == 0
    replaying.command[-1] = "wall"
    replaying.start()
    scores = eventually(lambda: official(replaying))
    assert [(each["icu_hour"], each["status"]) for each in scores[:3]] == [
        (hour, "scored") for hour in (1, 2, 3)
    ]


def test_a_known_bsi_shows_from_its_result_until_it_is_retracted(replaying):
    culture = {"type": "culture", "patient": "p1", "specimen": "b", "time": at(0.2)}
    grew = culture | {"status": "preliminary", "organisms": ["E. coli"], "recorded_at": at(2.5)}
    (score,) = replaying.post([admission(), *vitals(), grew])["scores"]
    assert (score["status"], score["risk"]) == ("known_bsi", None)
    replaying.post([grew | {"status": "retracted", "recorded_at": at(4.5)}])
    statuses = [each["status"] for each in official(replaying)]
    assert statuses == ["scored", "scored", "known_bsi", "known_bsi"]
    explained = replaying.get("p1", "explanation")
    assert explained == replaying.get("p1", "score") | {"method": "exact_interventional_shap"}
    assert explained["status"] == "scored"
