//! Reads `retry_join` from the operator's files, for an agent that is down or will not say.

use std::fs;
use std::path::Path;

use crate::agents::consul_agent::logic::RetryJoin;
use crate::config::hcl::{self, Block};
use crate::model::Syntax;
use crate::system::files::read_text;

const MAX_BYTES: u64 = 1 << 20;

/// What the other files in the drop-in's folder set. It may block.
pub fn retry_join(drop_in: &Path) -> RetryJoin {
    let entries = drop_in.parent().and_then(|folder| fs::read_dir(folder).ok());
    let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
    let others = paths.filter(|path| path != drop_in && Syntax::of(path).is_some());
    let files: Vec<_> =
        others.filter_map(|path| hcl::parse(&read_text(&path, MAX_BYTES).ok()?).ok()).collect();
    let blocks: Vec<_> = files.iter().map(|items| Block::new(items)).collect();
    blocks.iter().flat_map(|block| block.list("retry_join")).collect()
}
