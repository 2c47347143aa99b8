"""Running steps over a source: recipes, flows, row counts, batching and workers."""
