"""JSON Lines: one object a line, as `tensordb.codecs.json_values` spells it."""
