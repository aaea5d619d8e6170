use std::fs;
use std::sync::Arc;

use super::*;

#[test]
fn files_are_parsed_again_only_when_another_than_the_drop_in_changes() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let reader = Reader::new(vec![folder.path().into()], folder.path().join("b.hcl"));
    write("a.hcl", "region = \"one\"");
    let first = reader.read();
    write("b.hcl", "region = \"ours\"");
    assert!(Arc::ptr_eq(&first, &reader.read()));
    write("a.hcl", "region = \"three\"");
    write("c.hcl", "\n\nregion = four");
    let second = reader.read();
    assert_eq!(second.merged.region.as_ref().unwrap().value, "three");
    assert_eq!(second.drop_in_place, Some(1));
    assert!(second.unreadable().next().unwrap().1.starts_with("line 3 "));
}
