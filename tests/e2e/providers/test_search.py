"""Finding a service, on a hub of its own so that other tests' listings do not rank."""

import json

import pytest

from harness.market import Market
from harness.provider import ECHO_TOOL, Reply
from providers.shop import Shop

LISTINGS = {
    "french": "Prévisions météo pour chaque ville",
    "german": "Straßenverkehr und Staumeldungen",
    "russian": "Курсы валют центрального банка",
    "greek": "Δρομολόγια πλοίων",
    "arabic": "مَوَاقِيت الصلاة لكل مدينة",
    "hebrew": "תרגום טקסט",
    "hindi": "रेलगाड़ी की समय सारणी",
    "chinese": "查询股票实时行情",
    "japanese": "今日の天気予報を返します",
    "korean": "우편번호를 검색합니다",
    "thai": "ตรวจผลสลากกินแบ่ง",
    "english": "Converts currencies",
}


@pytest.fixture(scope="module")
def market(shared_launcher):
    market = Market.open(shared_launcher.hub(), shared_launcher.provider())
    for name, words in LISTINGS.items():
        market.publish(name, description=words)
    market.publish("observatory", tags=["astronomy"])
    Shop(market).sell_file("github.json")
    return market


def found(market, query):
    return [service["name"] for service in market.token.tool("list_services", query=query).ok()["services"]]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("METEO", "french"),
        ("strassenverkehr", "german"),
        ("ВАЛЮТ", "russian"),
        ("валюта", "russian"),
        ("ΠΛΟΙΩΝ", "greek"),
        ("مواقيت", "arabic"),
        ("صلاة", "arabic"),
        ("תרגום", "hebrew"),
        ("रेलगाड़ी", "hindi"),
        ("股票", "chinese"),
        ("天気", "japanese"),
        ("우편번호", "korean"),
        ("สลาก", "thai"),
        ("currency converting", "english"),
        ("astronomy", "observatory"),
        ("observatory", "observatory"),
    ],
)
def test_search_covers_names_descriptions_and_tags_in_any_script(market, query, name):
    assert found(market, query)[:1] == [name]


def test_relevance_ranks_first_and_the_success_rate_breaks_ties(market):
    flaky, steady = (market.publish(name, description="Tide tables") for name in ("aaa", "bbb"))
    vague = market.publish("ccc", description="Maps, charts, buoys, winds, harbours, lights, and a tide or two")
    market.provider.script(Reply(500))
    assert [market.token.call(service).is_error for service in (flaky, steady, vague, vague)] == [True, *[False] * 3]
    assert found(market, "tide tables")[:3] == ["bbb", "aaa", "ccc"]


def test_a_paused_or_deleted_service_is_not_found(market):
    for name in ("resting", "removed"):
        market.publish(name, description="Glaciers")
    assert sorted(found(market, "glaciers")) == ["removed", "resting"]
    market.seller.post("/v1/services/resting/pause").ok()
    market.seller.delete("/v1/services/removed").ok()
    assert found(market, "glaciers") == []


def test_two_calls_lead_from_a_need_to_a_paid_result(market):
    service = market.token.tool("list_services", query="list the languages of a repository").ok()["services"][0]
    tool = service["tools"][0]
    arguments = dict.fromkeys(tool["inputSchema"]["required"], "x")
    assert market.token.call(service["id"], arguments, tool["name"]).ok()["amountUsdc"] == tool["price"]
    assert market.provider.requests[-1].path == "/repos/x/x/languages"


def test_with_2000_tools_the_list_stays_short_and_each_is_found_with_its_price(market):
    tools = [ECHO_TOOL | {"name": f"part{number}", "price": f"0.{number:06}"} for number in range(2000)]
    market.publish("parts", tools=tools)
    assert len(json.dumps(market.token.rpc("tools/list"))) < 8000
    for number in (1, 1234, 1999):
        best = market.token.tool("list_services", query=f"part{number}").ok()["services"][0]["tools"][0]
        assert (best["name"], best["price"]) == (f"part{number}", f"0.{number:06}")
