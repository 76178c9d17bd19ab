import pytest

from rejoinder import RejoinderError
from rejoinder.endpoints import Endpoint, EndpointSettings


def answer_of(serve, message, finish="stop", seen=None):
    def answer(request):
        if seen is not None:
            seen.append(str(request.headers))
        return 200, {"choices": [{"message": message, "finish_reason": finish}]}

    return next(
        Endpoint(EndpointSettings(url=serve(answer), model="any")).answers([[{"role": "user", "content": "Tea?"}]])
    )


@pytest.mark.parametrize("content", ["<think>Hm.\n</think>\ntea", "Hm.</think>tea", [{"type": "text", "text": "tea"}]])
def test_only_the_answer_is_taken(serve, content):
    assert answer_of(serve, {"content": content}) == "tea"


@pytest.mark.parametrize(
    ("message", "finish", "cause"),
    [
        ({"content": None, "refusal": "No."}, "stop", "refused to answer: No."),
        ({"content": "<think>Well, the"}, "length", "ran out of tokens"),
        ({"content": None, "reasoning": "Well"}, "length", "ran out of tokens"),
        (None, "stop", "failed"),
    ],
)
def test_no_answer_never_passes_for_an_empty_one(serve, message, finish, cause):
    with pytest.raises(RejoinderError, match=cause):
        answer_of(serve, message, finish)


def test_the_account_at_openai_is_not_sent_elsewhere(serve, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    answer_of(serve, {"content": "tea"}, seen=(seen := []))
    assert "private" not in seen[0]
