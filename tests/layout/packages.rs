//! What `tests/packages` would find too, but only after a whole build.

use std::{fs, path::Path, process::Command};

use crate::{Crate, crates, root};

fn packaged_files(package: &Crate) -> Vec<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["package", "--list", "--allow-dirty", "--offline"]);
    let output = cargo.current_dir(package.directory()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

#[test]
fn each_package_has_its_metadata_its_licence_and_every_file_that_it_includes() {
    for package in crates().iter().filter(|it| it.is_product() || it.publish.is_none()) {
        let Crate { name, description, license, rust_version, publish, .. } = package;
        let is_described = [description, license, rust_version].iter().all(|it| it.is_some());
        assert!(is_described && publish.is_none(), "{name}");
        let licence = |directory: &Path| fs::read(directory.join("LICENSE")).ok();
        assert!(licence(package.directory()) == licence(root()), "{name} lacks the licence");

        let files = packaged_files(package);
        assert!(files.contains(&"LICENSE".into()), "{name}: {files:?}");
        let files = files.iter().filter_map(|it| package.directory().join(it).canonicalize().ok());
        let files = Vec::from_iter(files);
        for found in package.grep(r#"include_(str|bytes)!\("[^"]+"#) {
            let (source, included) = (found.split(':').next(), found.rsplit('"').next());
            let path = Path::new(source.unwrap()).with_file_name(included.unwrap());
            assert!(files.contains(&path.canonicalize().unwrap()), "{found} is not packaged");
        }
    }
}
