"""What the benchmarks share: real sites, large databases, and the tools that Allot is compared with."""
