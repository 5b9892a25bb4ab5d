//! Bots that others wrote, or that other tests run.

use std::fs;

use botferry_lang::compile;

use crate::support::*;

#[test]
fn conformance_bots_and_examples_compile() {
    let roots = ["tests/conformance", "examples"].map(|root| entries(&repository().join(root)));
    for case in roots.iter().flatten().filter(|path| path.join("main.bot").is_file()) {
        // Siblings come along under their own names, for subbots that leave their bundle.
        let mut files = Files::new();
        for sibling in entries(case.parent().unwrap()).iter().filter(|path| path.is_dir()) {
            let name = sibling.file_name().unwrap().display().to_string();
            let renamed = |(path, bytes): (String, _)| (path.replacen("bot", &name, 1), bytes);
            files.extend(read_bundle(sibling).into_iter().map(renamed));
        }
        valid(compile(&mut files, &format!("{}/main.bot", case.file_name().unwrap().display())));
    }
}

/// The corpus is not ours to ship: this runs where a copy lies beside the repository.
#[test]
fn the_public_corpus_validates_with_its_counts() {
    let corpus = repository().join("../shared/corpus");
    let Ok(expected) = fs::read_to_string(corpus.join("expected.tsv")) else {
        return eprintln!("no corpus at {}", corpus.display());
    };
    for row in expected.lines().skip(1) {
        let name = row.split('\t').next().unwrap();
        let (directory, file) = name.rsplit_once('/').unwrap();
        let compilation =
            compile(&mut read_bundle(&corpus.join(directory)), &format!("bot/{file}"));
        assert_eq!(format!("{name}\tvalid\t{}\t{}", compilation.nodes, compilation.edges), row);
        valid(compilation);
    }
}
