# The bundled sample, in under a minute on two cores.
preset: semidqg-rag-cpu
data: {unlabeled: "sample:queries_unlabeled", valid: "sample:queries_valid"}
search: {pages: "sample:passages"}
