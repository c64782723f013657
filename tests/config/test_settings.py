import pytest
from django.core.exceptions import ImproperlyConfigured

from config.settings.environment import env


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("str", "$ecret", "$ecret"),
        ("str", "key\r\n", "key"),
        ("int", "", 7),
        ("int", " 30 ", 30),
        ("bool", "Off", False),
    ],
)
def test_values_are_read_as_people_write_them(monkeypatch, kind, text, value):
    monkeypatch.setenv("SOME_SETTING", text)
    assert getattr(env, kind)("SOME_SETTING", default=7) == value


@pytest.mark.parametrize(("kind", "text"), [("int", "-1"), ("count", "0"), ("float", "8s"), ("bool", "ture")])
def test_a_wrong_value_is_named(monkeypatch, kind, text):
    monkeypatch.setenv("SOME_SETTING", text)
    with pytest.raises(ImproperlyConfigured, match="SOME_SETTING must be"):
        getattr(env, kind)("SOME_SETTING", default=7)
