"""Print a build order for the rules on standard input."""

raise NotImplementedError
