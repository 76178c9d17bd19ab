from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from rejoinder.settings import Settings


class SearchSettings(Settings):
    """The back end for Recall@1 and @3. A turn's labels are then read as the titles of the right pages."""

    backend: Literal["bm25", "wikipedia"] | None = None
    """`bm25` indexes `search.pages`. `wikipedia` sends the queries to `search.url`. With neither there is no recall."""
    pages: str | None = None
    """For `bm25`: records with a `title` and perhaps a `text`, or a KILT file, whose titles are the pages."""
    url: str = "https://en.wikipedia.org/w/api.php"
    """For `wikipedia`: a MediaWiki API."""
    contact: str | None = Field(None, pattern=r"^[ -~]+$")
    """For `wikipedia`: your e-mail or web address, which it is sent. Without one it allows ten requests a minute."""
    requests_per_second: PositiveFloat = 2
    """For `wikipedia`: the most that are sent. Answers are cached."""
    results: PositiveInt = 5
    """How many of a query's results count."""

    @model_validator(mode="after")
    def _pages_go_with_bm25(self) -> Self:
        if (self.backend == "bm25") != bool(self.pages):
            raise ValueError("search.backend=bm25 and search.pages=FILE go together")
        return self
