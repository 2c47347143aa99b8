"""Every target, by name."""

from fuzz.targets import (
    archives,
    arrays,
    documents,
    exports,
    languages,
    lmdb,
    mindrecord,
    pictures,
    tables,
)

TARGETS = {
    target.name: target
    for module in (
        lmdb,
        mindrecord,
        exports,
        arrays,
        tables,
        documents,
        pictures,
        languages,
        archives,
    )
    for target in module.TARGETS
}
