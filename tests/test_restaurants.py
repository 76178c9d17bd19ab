"""The restaurant example's reward and scripted user, on a database of our own."""

from pathlib import Path

import pytest

from rejoinder.recipes.catalogue import load_settings
from rejoinder.user_code import UserCode

SETTINGS = load_settings(Path(__file__).parents[1] / "examples/restaurants/agent.yaml", {})
PLACES = [
    {
        "name": f"inn {name}",
        "area": "east" if at else "west",
        "phone": f"01223 00000{at}",
        "postcode": f"C.B {at}, 1 A.B",
    }
    for at, name in enumerate("abcdefg")
]
GOAL = {"wants": {"area": "west"}, "asks": ["phone"]}


def said(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("reply", "success"),
    [
        ("Inn A is on 01223000000, at CB0 1AB.", 1),
        ("Inn A is nice.", 0),
        ("Call 01223 000000.", 0),
        ("Inn B is on 01223 000001.", 0),
        ("Inn A is on 01223 000000, or 01223 000001.", 0),
        ("Inn A is on 01223 000000, at C.B 2, 1 A.B.", 0),
        ("Inn A is on 01223 000000. Or try " + ", ".join(each["name"] for each in PLACES[1:]), 0),
    ],
)
def test_success(write, reply, success):
    reward = UserCode("reward", SETTINGS.reward.functions[0]).load()(Path(write(PLACES)))
    assert reward(said("Hello.", reply), GOAL) == success
    assert reward(said("Hello.", reply), GOAL | {"wants": {"area": "north"}}) is None


def test_the_scripted_user_says_what_matters_and_presses_once():
    speak, messages = UserCode("user", SETTINGS.user.measured_with).load(), said("Hello.", "Yes?")
    lines = [("Hello.", {}, []), ("Well.", {}, []), ("West.", GOAL["wants"], []), ("Phone?", GOAL["wants"], ["phone"])]
    record = GOAL | {
        "messages": [{"role": "user", "content": text, "wants": wants, "asks": asks} for text, wants, asks in lines]
    }
    while text := speak(messages, record):
        messages += said(text, "Yes?")
    assert [each["content"] for each in messages[2::2]] == [
        "West.",
        "Phone?",
        "What is the restaurant's name and phone number?",
    ]


def test_the_logged_user_stops_once_its_goal_is_stated():
    speak, messages, wants = UserCode("user", SETTINGS.user.function).load(), said("Hello.", "Yes?"), GOAL["wants"]
    lines = [
        ("Hello.", {}, []),
        ("Well.", {}, []),
        ("West.", wants, []),
        ("Phone?", wants, ["phone"]),
        ("Bye.", wants, []),
    ]
    record = {"messages": [{"role": "user", "content": text, "wants": own, "asks": asks} for text, own, asks in lines]}
    while text := speak(messages, record):
        messages += said(text, "Yes?")
    assert [each["content"] for each in messages[2::2]] == ["Well.", "West.", "Phone?"]
