"""The steps that come with tensordb."""
