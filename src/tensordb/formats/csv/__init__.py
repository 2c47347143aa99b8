"""CSV, TSV and their kin, as people save them."""
