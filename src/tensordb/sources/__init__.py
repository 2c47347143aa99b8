"""From SOURCE arguments to one source: discovery, concatenation and joins."""
