//! What a person reads: the manual, help, and what commands print.

mod pages;
mod terminal;
