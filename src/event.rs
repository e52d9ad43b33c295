//! Events as they travel from a way in to the spool.

use bytes::{BufMut, Bytes};
use sha2::{Digest, Sha256};

/// The length that stands before each opaque record, in little endian.
pub const RECORD_PREFIX_BYTES: usize = 4;

/// What an event's bytes are. The numbers are part of the spool's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// JSON objects, each followed by a newline.
    Json = 1,
    /// Records of any bytes, each behind its length.
    Opaque = 2,
}

impl Kind {
    /// The first event of a batch's `payload`, and the bytes that it takes there.
    #[inline]
    pub fn first_event(self, payload: &[u8]) -> Option<(&[u8], usize)> {
        match self {
            Self::Json => memchr::memchr(b'\n', payload).map(|end| (&payload[..end], end + 1)),
            Self::Opaque => {
                let (len, rest) = payload.split_first_chunk()?;
                let record = rest.get(..u32::from_le_bytes(*len) as usize)?;
                Some((record, len.len() + record.len()))
            }
        }
    }
}

/// The start of a digest of an idempotency key.
pub type KeyId = [u8; 12];

/// What a retry has in common with its original.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub id: KeyId,
    /// A checksum of the request's events.
    pub body: u32,
}

impl Fingerprint {
    pub const BYTES: usize = 16;

    /// `origin` names the kind of key, so that keys of different kinds never match.
    pub fn id_of(origin: &str, key: &[u8]) -> KeyId {
        let digest = Sha256::new().chain_update(origin).chain_update(":").chain_update(key).finalize();
        std::array::from_fn(|index| digest[index])
    }

    pub fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut out = &mut bytes[..];
        out.put_slice(&self.id);
        out.put_u32_le(self.body);
        bytes
    }

    pub fn decode(bytes: &[u8; Self::BYTES]) -> Self {
        let [id @ .., a, b, c, d] = *bytes;
        Self { id, body: u32::from_le_bytes([a, b, c, d]) }
    }
}

/// What to do with a batch whose key is known. With the same body it is a retry, unless this says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyRule {
    RefuseOtherBody,
    StoreOtherBody,
    /// The client says that it is no retry. The key is kept for those that may follow.
    AlwaysStore,
}

/// Events that are stored together or not at all.
#[derive(Clone, Debug)]
pub struct Batch {
    kind: Kind,
    count: u32,
    payload: Bytes,
    key: Option<(Fingerprint, KeyRule)>,
}

impl Batch {
    /// `lines` holds `count` events, each followed by a newline.
    pub fn json(lines: Bytes, count: u32) -> Self {
        Self { kind: Kind::Json, count, payload: lines, key: None }
    }

    pub fn opaque(records: &[Vec<u8>]) -> Self {
        let mut payload = Vec::with_capacity(records.iter().map(|record| RECORD_PREFIX_BYTES + record.len()).sum());
        for record in records {
            payload.put_u32_le(record.len() as u32);
            payload.put_slice(record);
        }
        Self::prefixed(payload.into(), records.len() as u32)
    }

    /// `records` holds `count` opaque ones, each behind its length.
    pub fn prefixed(records: Bytes, count: u32) -> Self {
        Self { kind: Kind::Opaque, count, payload: records, key: None }
    }

    /// `data` is as [`Kind::first_event`] gives it.
    pub fn of_one(kind: Kind, data: &[u8]) -> Self {
        match kind {
            Kind::Json => Self::json([data, b"\n"].concat().into(), 1),
            Kind::Opaque => Self::opaque(&[data.to_vec()]),
        }
    }

    pub fn with_key(self, key: Option<(KeyId, KeyRule)>) -> Self {
        let key = key.map(|(id, rule)| (Fingerprint { id, body: crc32fast::hash(&self.payload) }, rule));
        Self { key, ..self }
    }

    /// The same events in another form. The key stays that of the old form.
    pub fn with_payload(&self, payload: Bytes) -> Self {
        Self { payload, ..*self }
    }

    pub fn key(&self) -> Option<(Fingerprint, KeyRule)> {
        self.key
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn payload(&self) -> &Bytes {
        &self.payload
    }
}

/// `1 event`, or `2 events`.
pub fn events(count: u64) -> String {
    format!("{count} event{}", if count == 1 { "" } else { "s" })
}
