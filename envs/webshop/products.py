"""The products, from WebShop's own two files."""

import re
from pathlib import Path
from typing import NamedTuple

from turngym.envs.data.records import Record, read_records

PRODUCTS, ATTRIBUTES = "items_shuffle_1000.json", "items_ins_v2_1000.json"
DEFAULT_PRICE = 100.0
ASIN_LENGTH = 10


class Product(NamedTuple):
    asin: str
    title: str
    description: str
    bullets: tuple[str, ...]
    prices: tuple[float, ...]  # one, or the ends of a range
    options: dict[str, tuple[str, ...]]
    category: str
    query: str  # the Amazon search that found it
    levels: tuple[str, ...]  # of Amazon's tree of categories
    attributes: tuple[str, ...]
    request: str  # how its goals' instructions begin; empty if it has no goals
    requested_attributes: tuple[str, ...]

    @property
    def option_words(self) -> list[str]:
        """Each group's name, and then its values."""
        return [word for name, values in self.options.items() for word in (name, *values)]


def find_file(folder: Path, name: str) -> Path | None:
    return next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)


def read_products(products_file: Path, attributes_file: Path) -> dict[str, Product]:
    """By ASIN, in the file's order. Like WebShop, it passes over repeated and malformed ASINs."""
    entries = _read_attributes(attributes_file)
    products: dict[str, Product] = {}
    for record in read_records(products_file):
        if not record.has("asin"):
            raise record.missing("asin")
        asin = record.text("asin")
        if asin not in ("", "nan") and len(asin) <= ASIN_LENGTH and asin not in products:
            if asin not in entries:
                raise record.error(f"{attributes_file} has no entry for the product {asin}.")
            products[asin] = _product(asin, record, entries[asin])
    if not products:
        raise ValueError(f"{products_file} has no products.")
    if not any(product.request for product in products.values()):
        raise ValueError(f"{attributes_file} has no instruction for any of the products.")
    return products


def _read_attributes(path: Path) -> dict[str, Record]:
    entries = {}
    for record in read_records(path):
        for asin, entry in record.fields.items():
            if not isinstance(entry, dict):
                raise record.error(
                    f"this file should map each ASIN to an object, but {asin!r} has {str(entry)[:60]!r}."
                )
            entries[asin] = record.with_fields(entry)
    return entries


def _product(asin: str, record: Record, entry: Record) -> Product:
    # Any of them may be empty, but a file without one would rank or score differently, and give no sign.
    needed = ("name", "full_description", "small_description", "customization_options")
    for name in (*needed, "category", "query", "product_category"):
        if not record.has(name):
            raise record.missing(name)
    request, requested = entry.text("instruction"), tuple(entry.texts("instruction_attributes"))
    if request and not requested:
        raise entry.error(f"{asin} has an instruction, but no instruction_attributes.")
    bullets = record.get("small_description")
    return Product(
        asin=asin,
        title=record.text("name"),
        description=record.text("full_description"),
        bullets=tuple(
            record.as_text(each, "small_description") for each in (bullets if isinstance(bullets, list) else [bullets])
        ),
        prices=_prices(record),
        options=_options(record),
        category=record.text("category"),
        query=record.text("query").lower().strip(),
        levels=tuple(level.strip() for level in record.text("product_category").split("\u203a")),
        attributes=tuple(entry.texts("attributes")),
        request=request,
        requested_attributes=requested,
    )


def _prices(record: Record) -> tuple[float, ...]:
    if not (text := record.text("pricing").strip()):
        return (DEFAULT_PRICE,)
    # A comma that is no thousands separator stays, and is refused: $9,50 is not $950.
    numbers = [re.sub(r"[^\d.,]|,(?!\d\d?\b)", "", part) for part in text.split("$")[1:3]]
    if not numbers or not all(re.fullmatch(r"\d+\.?\d*|\.\d+", number) for number in numbers):
        raise record.error(f"'pricing' should be like '$9.50' or '$9.50 - $12.00', not {text[:60]!r}.")
    return tuple(map(float, numbers))


def _options(record: Record) -> dict[str, tuple[str, ...]]:
    groups = record.get("customization_options") or {}
    try:
        return {
            name.lower(): tuple(
                record.as_text(choice["value"], name).strip().replace("/", " | ").lower() for choice in choices
            )
            for name, choices in groups.items()
            if choices is not None
        }
    except (AttributeError, KeyError, TypeError):
        example = '{"Color": [{"value": "Red"}]}'
        raise record.error(f"'customization_options' should be like {example}, not {str(groups)[:60]}.") from None
