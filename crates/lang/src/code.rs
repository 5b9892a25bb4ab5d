//! The catalogue of diagnostics. Clients match on the names: never rename or reuse one.

use crate::Severity;

macro_rules! codes {
    ($($severity:ident $variant:ident $name:literal $hint:literal,)*) => {
        /// A kind of problem.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code {
            $($variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn severity(self) -> Severity {
                match self {
                    $(Self::$variant => Severity::$severity,)*
                }
            }

            /// The advice given where the compiler has none more particular.
            pub fn hint(self) -> &'static str {
                match self {
                    $(Self::$variant => $hint,)*
                }
            }
        }
    };
}

codes! {
    Error Syntax "syntax" "properties are `name: value`, and edges are `from -> to`",
    Error Indentation "indentation" "indent with spaces, and align each line with the others of its block",
    Error BadString "bad_string" "a backtick string or a `|` block takes any text as it is",
    Error BadProfile "bad_profile" "`dsl: 1` or `dsl: 2` comes first in its file; profile 2 has no `strict-escape` comment or `project_root`",
    Error LimitExceeded "limit_exceeded" "simplify the bot, or split it into subbots",
    Error MissingFile "missing_file" "a path is relative to the file that names it",
    Error UnreadableFile "unreadable_file" "use a regular file, saved as UTF-8, that travels with the bot",
    Error UnrunnableScript "unrunnable_script" "save it as UTF-8 without a BOM, with LF line ends; in git, add `*.sh eol=lf` to .gitattributes",
    Error BadPath "bad_path" "write a relative path with `/`, inside the bot's files",
    Error FileCycle "file_cycle" "move what the files share into another one",
    Error MisplacedImport "misplaced_import" "put imports after `dsl:` and before the first declaration",
    Error InlineSource "inline_source" "write the text in place, or launch a directory",
    Error BadManifest "bad_manifest" "fix the YAML; keys of your own belong under `compat`",
    Error NewerLanguage "newer_language" "upgrade Botferry, or lower `requires` if the bot needs nothing newer",
    Error WorkflowCount "workflow_count" "declare exactly one `workflow`, in the main file",
    Error Duplicate "duplicate" "rename or remove one of them",
    Error UnknownProperty "unknown_property" "remove it, or move it to the block that it belongs to",
    Error MissingProperty "missing_property" "add the property",
    Error BadValue "bad_value" "write a value of the kind that the message names",
    Error Conflict "conflicting_properties" "remove one of them",
    Error UnknownNode "unknown_node" "declare the node; a group's node is `INSTANCE.NODE`",
    Error UnknownSchema "unknown_schema" "declare it with `schema NAME:`",
    Error UnknownPrompt "unknown_prompt" "declare it with `prompt NAME:` or in `prompts/NAME.md`, or write its text in quotes",
    Error UnknownVar "unknown_var" "declare it under `vars:`",
    Error UnknownField "unknown_field" "add the field to the schema",
    Error UnknownName "unknown_name" "declare it, or remove the reference",
    Error BadTemplate "bad_template" "a reference is `{{namespace.name}}`; write `{{\"{{\"}}` for two literal braces",
    Error BadExpression "bad_expression" "an expression names values without braces, as in `vars.n + 1`, and quotes text as `'text'`",
    Error UnsafeReference "unsafe_reference" "put the value in a shell variable first",
    Error NotYetRun "not_yet_run" "read a node that comes earlier, or add the edges that lead from it",
    Error BadEdge "bad_edge" "an edge takes one guard, one `as` and one `with`",
    Error AmbiguousEdges "ambiguous_edges" "give the edges different guards, or use a `fan_out_all` router to take them all",
    Error NoFallback "no_fallback" "add an edge with `else`, or pair `when f` with `when not f`",
    Error BadGuard "bad_guard" "name a `bool` field of the source's output, or quote an expression",
    Error BadLoop "bad_loop" "give all edges of a loop the same cap, of at least 1",
    Error BadRouter "bad_router" "change the router's edges or its `mode`",
    Error Unreachable "unreachable_node" "add an edge to it, or remove it",
    Error UndeclaredCycle "undeclared_cycle" "mark the edge that goes back with `as NAME(N)`",
    Error BadContract "bad_contract" "make the contract agree with the vars and schemas",
    Warning RawReference "raw_reference" "remove the `!` unless the value is trusted code",
    Warning AlwaysMissing "always_missing" "check the spelling, or remove the reference",
    Warning UndeclaredField "undeclared_field" "add the field to the schema",
    Warning UndeclaredVar "undeclared_var" "declare the var, or remove the value",
    Warning BadShebang "bad_shebang" "save it as UTF-8 without a BOM, with LF line ends",
    Warning NoEffect "no_effect" "remove it",
    Warning DeadEnd "dead_end" "add an edge, to `done` if the run ends here",
    Warning UncappedCycle "uncapped_cycle" "mark an edge of the cycle with `as NAME(N)`, or set `max_iterations`",
    Warning ParallelWriters "parallel_writers" "run them in sequence, or mark agents `readonly` and subbots `isolated`",
    Warning IdleAwait "idle_await" "branches end at the first node with edges from several others: let their paths meet only at the `await` node",
    Warning StarvedWait "starved_wait" "put the emitting branch's edge first, or raise `max_parallel_branches`",
    Warning TooManyDiagnostics "too_many_diagnostics" "fix those above, and validate again",
}
