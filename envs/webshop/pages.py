"""The pages, in the words of WebShop's text mode."""

from collections.abc import Iterable, Iterator

from jinja2.utils import htmlsafe_json_dumps

from turngym.envs.webshop.goals import Instruction
from turngym.envs.webshop.products import Product
from turngym.envs.webshop.shop import Shop
from turngym.envs.webshop.site import Place


def render(shop: Shop, instruction: Instruction, place: Place) -> str:
    heading = ["Instruction:", str(instruction)]
    if not place.page:
        return _join(["WebShop", *heading, "Search"])
    body = ["< Prev", *_item(shop.products[place.asin], place.tab)] if place.asin else _results(shop, place)
    return _join([*heading, "Back to Search", *body])


def receipt(place: Place, score: float) -> str:
    """The original leaves most of its fields unfilled, and misspells one."""
    bought = ["asin", place.asin, "options", str(htmlsafe_json_dumps(dict(place.options)))]
    bought += ["attrs", "None", "category", "None", "query", "None", "product category", "None"]
    target = ["asin", "options", "attrs", "price upper", "instuction text", "category", "product category", "query"]
    thanks = ["Thank you for shopping with us!", "Your code:", "None", "(Paste it in your MTurk interface.)"]
    reward = ["Your score (min 0.0, max 1.0)", str(score), "Reward Details", "None"]
    return _join([*thanks, "Purchased", *bought, "Target", *target, "Goal", "None", "Reward", *reward])


def _results(shop: Shop, place: Place) -> Iterator[str]:
    yield f"Page {place.page} (Total results: {len(place.results)})"
    if place.page > 1:
        yield "< Prev"
    yield "Next >"
    for asin in place.listed:
        yield from (asin, shop.products[asin].title, _price(shop.products[asin]))


def _item(product: Product, tab: str) -> list[str]:
    if tab == "description":
        return [product.description]
    if tab == "features":
        return [bullet or " " for bullet in product.bullets]  # a blank one keeps its place
    if tab == "reviews":
        return []
    buttons = ["Description", "Features", "Reviews", "Buy Now"]
    return [*product.option_words, product.title, f"Price: {_price(product)}", "Rating: N.A.", *buttons]


def _price(product: Product) -> str:
    return " to ".join(f"${price}" for price in product.prices)


def _join(parts: Iterable[str]) -> str:
    return " [SEP] ".join(part.strip() for part in parts if part)
