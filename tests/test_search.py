import time
from urllib.parse import parse_qs, urlsplit

import pytest

from rejoinder import RejoinderError, SearchIndex
from rejoinder.data.records import Message, Turn
from rejoinder.recipes.semidqg.evaluation import recall
from rejoinder.search.recall import open_search
from rejoinder.search.settings import SearchSettings
from rejoinder.search.wikipedia import Wikipedia
from tests import toys
from tests.conftest import lines


def test_the_index_finds_pages_by_their_words_and_nothing_for_others(write):
    pages = [{"title": "Barn owl", "text": "A pale bird."}, {"title": "Owl"}, {"title": "北京"}]
    index = SearchIndex.load(write([*pages, {"output": [{"provenance": [{"title": "Tea"}]}]}]))
    found = [index.search(query, 5) for query in ("OWL", "pale owl", "北京天气", "tea", "jazz", "")]
    assert found == [["Owl", "Barn owl"], ["Barn owl", "Owl"], ["北京"], ["Tea"], [], []]
    with pytest.raises(RejoinderError, match='line 2: "title" is missing'):
        SearchIndex.load(write([{"title": "Owl"}, {"name": "Tea"}]))


def test_recall_at_3_takes_the_first_query_and_two_others():
    turns = [Turn(0, 0, "", (Message("assistant", "", titles),)) for titles in (("A",), ("c",), ("d",), ())]
    beams = toys.one_step(turns[0], *toys.spoken(*"bacd"))
    assert recall(lambda query: [query], turns, "aaaa", [beams] * 4).metrics == pytest.approx(
        {"recall1": 100 / 3, "recall3": 200 / 3}
    )


def test_evaluate_gives_recall(semidqg, write):
    pages = write([{"title": topic} for topic in toys.TOPICS])
    arguments = (semidqg.run, semidqg.settings["data.test"], "search.backend=bm25", f"search.pages={pages}", "--json")
    (found,) = lines("evaluate", *arguments)
    assert 0 < found["f1"] <= found["recall1"] <= found["recall3"]


def wikipedia(url, **more):
    return open_search(SearchSettings(backend="wikipedia", url=url, **{"requests_per_second": 1000} | more))


def test_wikipedia_retries_waits_and_caches(serve):
    asked = []

    def answer(request):
        asked.append(parse_qs(urlsplit(request.path).query)["srsearch"][0])
        return (429, "slow down") if len(asked) == 1 else (200, {"query": {"search": [{"title": asked[-1].title()}]}})

    url, began = serve(answer), time.monotonic()
    search = wikipedia(url, requests_per_second=10)
    assert [search(query) for query in ("tea & milk", '-intitle:"owl"', "?")] == [["Tea & Milk"], ["Intitle Owl"], []]
    assert time.monotonic() - began >= 0.1
    assert wikipedia(url)("tea & milk") == ["Tea & Milk"]
    assert asked == ["tea & milk", "tea & milk", "intitle owl"]


@pytest.mark.parametrize(
    "failure", [(503, "busy"), (404, "gone"), (200, {"error": {"code": "too-busy"}}), (200, "no JSON object")]
)
def test_a_failed_search_is_an_error_and_is_not_cached(serve, failure):
    answers = [failure]
    url = serve(lambda _: answers[0])
    with pytest.raises(RejoinderError, match=url):
        wikipedia(url)("tea")
    answers[0] = (200, {"query": {"search": [{"title": "Tea"}]}})
    assert wikipedia(url)("tea") == ["Tea"]


def test_wikipedia_is_told_the_contact_and_asked_again_when_it_is_too_busy(serve, tmp_path):
    answers, agents = (
        [{"error": {"code": "cirrussearch-too-busy-error"}}, {"query": {"search": [{"title": "Tea"}]}}],
        [],
    )
    url = serve(lambda request: agents.append(request.headers["User-Agent"]) or (200, answers.pop(0)))
    assert wikipedia(url, contact="me@example.org")("tea") == ["Tea"]
    assert len(agents) == 2 and agents[0].endswith(" (me@example.org)")
    pauses = [
        Wikipedia(SearchSettings(contact=contact), tmp_path / "kept").pause for contact in (None, "me@example.org")
    ]
    assert pauses == [6, 0.5]


def test_labels_that_are_not_titles_give_no_recall_of_zero(semidqg, write):
    pages = write([{"title": f"All about {topic}"} for topic in toys.TOPICS])
    with pytest.raises(RejoinderError, match="labels that are the titles of pages"):
        lines("evaluate", semidqg.run, semidqg.settings["data.test"], "search.backend=bm25", f"search.pages={pages}")
