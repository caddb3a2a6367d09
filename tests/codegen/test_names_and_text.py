import ast
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentstream_codegen._naming import Scope, camel, constant, pascal, snake
from agentstream_codegen._python._module import docstring, literal
from agentstream_codegen._text import block_comment

quickly = settings(max_examples=200, derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("name", "styled"),
    [
        ("getHTTPStatus", "get_http_status getHTTPStatus GetHTTPStatus GET_HTTP_STATUS"),
        ("get-weather", "get_weather getWeather GetWeather GET_WEATHER"),
        ("DARK_BLUE", "dark_blue darkBlue DarkBlue DARK_BLUE"),
        ("échelle 2", "echelle_2 echelle2 Echelle2 ECHELLE_2"),
        ("3d", "n3d n3d N3d N3D"),
        ("../", "unnamed unnamed Unnamed UNNAMED"),
    ],
)
def test_styles(name, styled):
    assert [style(name) for style in (snake, camel, pascal, constant)] == styled.split()


@quickly
@given(st.text(min_size=1))
def test_any_name_becomes_an_identifier(name):
    for style in (snake, camel, pascal, constant):
        assert re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", style(name))


def test_a_name_that_needs_no_change_is_served_first():
    claimed = Scope(["class"]).claim_all(["a-b", "class", "a_b", "a b"], snake)
    assert claimed == {"a-b": "a_b_2", "class": "class_", "a_b": "a_b", "a b": "a_b_3"}


def test_file_names_differ_in_more_than_case():
    scope = Scope(fold_case=True)
    assert [scope.claim("Url"), scope.claim("URL")] == ["Url", "URL_2"]


@quickly
@given(st.text('*/\\u@ \n\r\u2028\0"', min_size=1))
def test_a_block_comment_holds_whatever_it_is_given(doc):
    text = "\n".join(block_comment(f"a{doc}"))
    assert not re.search(r"\*/|/\*|\\u|[\r\u2028\0]", text.removeprefix("/**").removesuffix("*/"))


@quickly
@given(st.text("\"'\\a{\u200d", min_size=1))
def test_python_text_stays_text(text):
    assert ast.literal_eval("\n".join(docstring(text))) == text
    assert ast.literal_eval(literal(text + "\n\0\ud800")) == text + "\n\0\ud800"
