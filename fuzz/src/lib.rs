//! The modules under test, and the checks that the integration tests use too.
//! They are included by path, so that the AWS SDK is neither built nor instrumented.

extern crate self as standpipe;

#[path = "../../src/runtime/buffers.rs"]
pub mod buffers;
#[path = "../../src/event.rs"]
pub mod event;
#[path = "../../src/intake/forward/decode/mod.rs"]
pub mod forward;
#[path = "../../src/json/mod.rs"]
pub mod json;
#[path = "../../src/firehose/limits.rs"]
pub mod limits;
#[path = "../../src/spool/mod.rs"]
pub mod spool;
#[path = "../../src/delivery/table/schema/mod.rs"]
pub mod table;

pub mod delivery {
    pub use crate::table;
}

mod runtime {
    pub use crate::buffers;
}

mod firehose {
    pub use crate::limits;
}

#[path = "../../tests/it/json/checks.rs"]
pub mod checks;
#[path = "../../tests/it/spool/model/disk.rs"]
pub mod disk;
#[path = "../../tests/it/json/grammar.rs"]
mod grammar;
#[path = "../../tests/it/delivery/table/model.rs"]
pub mod model;
#[path = "../../tests/it/delivery/table/checks.rs"]
pub mod table_checks;

/// The first four bytes of an input give the sizes of reads, and the others are the text.
pub fn reads_and_text(input: &[u8]) -> (Vec<usize>, &[u8]) {
    let (sizes, text) = input.split_at(input.len().min(4));
    (sizes.iter().cycle().take(64).map(|size| usize::from(size % 32)).collect(), text)
}
