"""WebShop (Yao et al., 2022; MIT licence) with 1,000 products, and without its web server or Lucene.

Unlike the original, it searches `<r>`, `<a>` and a bare `<c>` as words, and a page's name in a query does not misroute
`< Prev`.
"""
