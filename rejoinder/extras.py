"""The libraries that only the papers' metrics need, which the extra `papers` installs."""

from importlib.util import find_spec

from rejoinder.errors import RejoinderError

PAPERS = all(map(find_spec, ("nltk", "rouge_score", "sacrebleu")))
"""Without them, figures leave out BLEU and ROUGE."""


def require_papers(what: str) -> None:
    if not PAPERS:
        raise RejoinderError(f"{what} needs BLEU or ROUGE. Run `pip install nltk rouge-score sacrebleu`.")
