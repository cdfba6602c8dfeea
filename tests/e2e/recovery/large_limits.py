"""Limits that take long to reach. pytest runs these only when it is given this file by name."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from harness.http import Response
from harness.market import Market
from harness.provider import ECHO_TOOL

AT_ONCE = 8


def statuses(count: int, send: Callable[[int], Response]) -> Counter[int]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return Counter(pool.map(lambda number: send(number).status, range(count)))


def test_an_account_lists_2000_services(capped: Market) -> None:
    def publish(number: int) -> Response:
        return capped.buyer.put_service(capped.provider.manifest(name=f"s{number}"))

    assert statuses(2000, publish) == {200: 2000}
    assert publish(2000).error["code"] == "limit_reached"


def test_an_account_lists_200000_tools(capped: Market) -> None:
    tools = [ECHO_TOOL | {"name": f"t{number}", "path": f"/{number}"} for number in range(5000)]
    for number in range(40):
        capped.buyer.publish(capped.provider.manifest(name=f"s{number}", tools=tools))
    assert capped.buyer.put_service(capped.provider.manifest()).error["code"] == "limit_reached"
