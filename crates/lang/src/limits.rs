//! The bounds that keep any text quick to compile or to refuse.

/// One source file. The largest public bots are a twentieth of this.
pub const FILE_BYTES_MAX: usize = 10 << 20;

/// Levels of indentation and brackets, which the parser follows by recursion.
pub const NESTING_MAX: usize = 100;

/// Fragments importing fragments, which the loader follows by recursion.
pub const IMPORT_DEPTH_MAX: usize = 32;

/// One included file: prompts go to a model or a person.
pub const INCLUDE_BYTES_MAX: usize = 256 << 10;

/// Included files including files.
pub const INCLUDE_DEPTH_MAX: usize = 8;

/// All text of one compilation, counted each time an import, include, group or parameter repeats it.
/// Groups, expressions and references count extra, for the memory that they take. It is twice what a
/// collection can hold.
pub const EXPANDED_BYTES_MAX: usize = 64 << 20;

/// Nodes of one workflow after its groups are expanded, far above any generated bot.
pub const NODES_MAX: usize = 200_000;

/// Edges likewise.
pub const EDGES_MAX: usize = 500_000;

/// A name is hashed and copied wherever it is used.
pub const NAME_BYTES_MAX: usize = 256;

/// Edges followed while finding the bodies of one workflow's loops and branches. Only thousands of
/// them that overlap reach it.
pub const ANALYSIS_STEPS_MAX: usize = 20_000_000;

/// Levels in a JSON default or preset value: it must fit, inside a plan, the decoder's limit of 128.
pub const VALUE_DEPTH_MAX: usize = 100;

/// `matching` patterns in one compilation, each of which can take milliseconds to build.
pub const PATTERNS_MAX: usize = 1_000;

/// Errors reported, and warnings likewise. Beyond it a report no longer helps anybody.
pub const DIAGNOSTICS_MAX: usize = 200;
