//! Botferry's pure logic: the run lifecycle and the graph interpreter.
