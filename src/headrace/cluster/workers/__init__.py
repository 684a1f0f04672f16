"""One process for each role of a node. On any failure it exits, and its front starts another."""
