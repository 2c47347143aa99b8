"""Every target, by name."""

from fuzz.targets import arrays, exports, languages, lmdb, mindrecord, tables

TARGETS = {
    target.name: target
    for module in (lmdb, mindrecord, exports, arrays, tables, languages)
    for target in module.TARGETS
}
