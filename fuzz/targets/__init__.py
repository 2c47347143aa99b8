"""Every target, by name."""

from fuzz.targets import arrays, documents, exports, languages, lmdb, mindrecord, pictures, tables

TARGETS = {
    target.name: target
    for module in (lmdb, mindrecord, exports, arrays, tables, documents, pictures, languages)
    for target in module.TARGETS
}
