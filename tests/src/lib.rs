//! Black-box tests and benchmarks of Botferry's programs.
