from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from rejoinder.errors import RejoinderError
from rejoinder.settings import CODE_NAME, Settings


class SearchSettings(Settings):
    """The retriever. Outside the `rag` presets it only gives Recall@1 and @3, for labels that are titles of pages."""

    backend: Literal["bm25", "dense", "custom", "wikipedia"] | None = None
    """`bm25` and `dense` index `search.pages`, `custom` is `search.function`, and `wikipedia` asks `search.url`."""
    pages: str | None = None
    """Passages with an `_id`, a `title` and a `text`. For recall: records with a `title`, or a KILT file."""
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """For `dense`: a sentence-transformers model, as a hub name or a folder."""
    query_prompt: str | None = None
    """For `dense`: what stands before a query, such as `query: `. Default: the model's own prompt."""
    passage_prompt: str | None = None
    """For `dense`: what stands before a passage. Default: the model's own prompt."""
    function: str | None = Field(None, pattern=CODE_NAME)
    """For `custom`: `file.py:name` of a class whose `search(queries, count)` gives a list of ids for each query."""
    data: str | None = None
    """For `custom`: a file or a folder that reward actors are sent. The class is given its path."""
    url: str = "https://en.wikipedia.org/w/api.php"
    """For `wikipedia`: a MediaWiki API."""
    contact: str | None = Field(None, pattern=r"^[ -~]+$")
    """For `wikipedia`: your e-mail or web address, which it is sent. Without one it allows ten requests a minute."""
    requests_per_second: PositiveFloat = 2
    """For `wikipedia`: the most that are sent. Answers are cached."""
    results: PositiveInt = 5
    """How many of a query's results count."""

    @model_validator(mode="after")
    def _go_together(self) -> Self:
        if self.pages and self.backend in (None, "wikipedia"):
            raise ValueError("search.pages=FILE needs search.backend=bm25")
        if (self.backend == "custom") != bool(self.function):
            raise ValueError("search.backend=custom and search.function=FILE.py:NAME go together")
        return self

    @property
    def pages_file(self) -> str:
        if not self.pages:
            raise RejoinderError("This needs the passages of your index. Add search.pages=FILE.")
        return self.pages
