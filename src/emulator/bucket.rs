//! A folder that stands for the S3 bucket behind the built-in Firehose: one gzip object a call.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flate2::write::GzEncoder;
use hyper::StatusCode;

use super::protocol::{Call, description, plain_s3};
use crate::firehose::limits;
use crate::firehose::wire::{self, Operation};
use crate::http::Response;

/// Where the built-in Firehose puts what it gets.
pub struct Bucket {
    pub dir: PathBuf,
    /// Whether a stream's producer compresses. Such a stream is UNCOMPRESSED: its records are stored as they come.
    pub is_precompressed: Box<dyn Fn(&str) -> bool + Send + Sync>,
    pub on_object: fn(&Path),
}

impl Bucket {
    pub(super) fn answer(&self, call: &Call) -> Response {
        let precompressed = (self.is_precompressed)(&call.stream);
        if !limits::is_stream_name(&call.stream) {
            let message = format!("a stream's name is {}", limits::STREAM_NAME_RULE);
            return wire::error_reply(StatusCode::BAD_REQUEST, "ValidationException", &message);
        }
        if call.operation == Operation::DescribeDeliveryStream {
            let destination = plain_s3(if precompressed { "UNCOMPRESSED" } else { "GZIP" });
            return wire::reply(&description(&call.stream, destination));
        }
        let path = self.dir.join(object_key(&call.stream, SystemTime::now()));
        if let Err(cause) = write_object(&path, &call.records.concat(), precompressed) {
            tracing::error!("the built-in Firehose cannot write {path:?}: {cause}");
            return wire::error_reply(StatusCode::INTERNAL_SERVER_ERROR, "InternalFailure", &cause.to_string());
        }
        (self.on_object)(&path);
        wire::put_reply(call.operation, vec![None; call.records.len()])
    }
}

/// `yyyy/MM/dd/HH/<stream>-1-yyyy-MM-dd-HH-mm-ss-<uuid>.gz`, in UTC.
fn object_key(stream: &str, now: SystemTime) -> String {
    let time = time::UtcDateTime::from(now);
    let (year, month, day) = (time.year(), u8::from(time.month()), time.day());
    let (hour, minute, second) = time.as_hms();
    let folder = format!("{year}/{month:02}/{day:02}/{hour:02}");
    let id = uuid::Uuid::new_v4();
    format!("{folder}/{stream}-1-{year}-{month:02}-{day:02}-{hour:02}-{minute:02}-{second:02}-{id}.gz")
}

fn write_object(path: &Path, data: &[u8], precompressed: bool) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    // Like an S3 object, it appears whole or not at all.
    let unfinished = path.with_extension("part");
    let mut file = fs::File::create(&unfinished)?;
    if precompressed {
        file.write_all(data)?;
    } else {
        let mut gzip = GzEncoder::new(file, flate2::Compression::fast());
        gzip.write_all(data)?;
        gzip.finish()?;
    }
    fs::rename(unfinished, path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_are_named_as_firehose_names_them() {
        let key = object_key("clicks", humantime::parse_rfc3339("2027-01-02T03:04:05Z").unwrap());
        let id = key.strip_prefix("2027/01/02/03/clicks-1-2027-01-02-03-04-05-").unwrap().strip_suffix(".gz").unwrap();
        assert!(uuid::Uuid::parse_str(id).is_ok());
    }
}
