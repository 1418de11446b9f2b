"""What WebShop gets from spaCy and Lucene: the nouns of each title, and each product's search terms."""

import gzip
import importlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from turngym.envs.data.records import read_records
from turngym.envs.webshop.analyzer import analyze
from turngym.envs.webshop.products import Product

DERIVED = "derived.jsonl"
MODEL = "en_core_web_sm"


class Derived(NamedTuple):
    nouns: tuple[str, ...]
    terms: tuple[str, ...]


class NeedsSpacy(ValueError):
    """The nouns are neither in the data's folder nor in the cache, and cannot be worked out."""


def read_derived(path: Path, products: Mapping[str, Product]) -> dict[str, Derived]:
    derived = {}
    for record in read_records(path):
        for name in ("asin", *Derived._fields):
            if not record.has(name):
                raise record.missing(name)
        lists = [record.get(name) for name in Derived._fields]
        if not all(isinstance(words, list) and set(map(type, words)) <= {str} for words in lists):
            raise record.error("'nouns' and 'terms' should be lists of texts.")
        derived[record.text("asin")] = Derived(*map(tuple, lists))
    if absent := [asin for asin in products if asin not in derived]:
        raise ValueError(f"{path} lacks the product {absent[0]}. Delete it, and it will be worked out with spaCy.")
    return {asin: derived[asin] for asin in products}


def cached_derived(path: Path, products: Mapping[str, Product]) -> dict[str, Derived]:
    """Of the processes that start together, one does the work."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                _write(path, derive(products))
    return read_derived(path, products)


def derive(products: Mapping[str, Product]) -> dict[str, Derived]:
    titles = _tagger().pipe(product.title for product in products.values())
    return {
        asin: Derived(
            tuple(token.text.lower() for token in title if token.pos_ in ("NOUN", "PROPN")), search_terms(product)
        )
        for (asin, product), title in zip(products.items(), titles, strict=True)
    }


def search_terms(product: Product) -> tuple[str, ...]:
    return tuple(analyze(" ".join([product.title, product.description, *product.bullets[:1], *product.option_words])))


def _tagger() -> Any:
    try:
        return importlib.import_module("spacy").load(MODEL, exclude=["parser", "lemmatizer", "ner"])
    except (ImportError, OSError) as error:
        raise NeedsSpacy(
            f"WebShop's score needs the nouns of each title. Without {DERIVED}.gz beside the products, spaCy finds "
            f"them, once. In a checkout of turngym, run: pip install '.[webshop]' && python -m spacy download {MODEL}"
        ) from error


def _write(path: Path, derived: Mapping[str, Derived]) -> None:
    lines = "".join(json.dumps({"asin": asin, **each._asdict()}) + "\n" for asin, each in derived.items())
    partial = path.with_suffix(".partial")
    partial.write_bytes(gzip.compress(lines.encode()))
    partial.replace(path)
