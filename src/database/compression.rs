//! How packs and checkpoints are made small.

use serde::Serialize;
use serde::de::DeserializeOwned;

const LEVEL: i32 = 3;
const HASH_DIGITS: usize = 64;
/// Stands for a hash that was taken out of the text. JSON never holds this byte.
const HASH_WAS_HERE: u8 = 1;

fn damaged(cause: impl std::error::Error + Send + Sync + 'static) -> sqlx::Error {
    sqlx::Error::Decode(cause.into())
}

/// With a checksum, so that damage is noticed.
pub(super) fn compress(value: &impl Serialize) -> sqlx::Result<Vec<u8>> {
    let plain = rmp_serde::to_vec(value).map_err(damaged)?;
    let mut compressor = zstd::bulk::Compressor::new(LEVEL).map_err(damaged)?;
    compressor.include_checksum(true).map_err(damaged)?;
    compressor.compress(&plain).map_err(damaged)
}

pub(super) fn expand<T: DeserializeOwned>(compressed: &[u8]) -> sqlx::Result<T> {
    rmp_serde::from_slice(&zstd::decode_all(compressed).map_err(damaged)?).map_err(damaged)
}

/// JSON text with its hashes set apart as bytes. Hashes are most of a charge, and as text they compress badly.
#[derive(Default, Serialize, serde::Deserialize)]
pub(super) struct SplitText {
    rest: bytes::Bytes,
    hashes: bytes::Bytes,
}

impl SplitText {
    pub fn of(text: &[u8]) -> Self {
        let mut rest = Vec::with_capacity(text.len());
        let mut hashes = Vec::with_capacity(text.len() / 4);
        for part in text.split_inclusive(|byte| *byte == b'"') {
            let split = part.strip_suffix(b"\"").and_then(<[u8]>::split_last_chunk::<HASH_DIGITS>);
            let split = split.filter(|(_, digits)| !digits.iter().any(u8::is_ascii_uppercase));
            match split.and_then(|(before, digits)| Some((before, const_hex::decode_to_array::<_, 32>(digits).ok()?))) {
                Some((before, hash)) => {
                    rest.extend_from_slice(before);
                    rest.push(HASH_WAS_HERE);
                    hashes.extend(hash);
                }
                None => rest.extend_from_slice(part),
            }
        }
        Self { rest: rest.into(), hashes: hashes.into() }
    }

    pub fn join(&self) -> Vec<u8> {
        let mut text = Vec::with_capacity(self.rest.len() + 2 * self.hashes.len());
        let mut start = 0;
        for (place, hash) in memchr::memchr_iter(HASH_WAS_HERE, &self.rest).zip(self.hashes.as_chunks::<32>().0) {
            text.extend_from_slice(&self.rest[start..place]);
            text.extend_from_slice(const_hex::Buffer::<32>::new().format(hash).as_bytes());
            text.push(b'"');
            start = place + 1;
        }
        text.extend_from_slice(&self.rest[start..]);
        text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_json_comes_back_byte_for_byte(
            texts in proptest::collection::vec("(0x|\\\\|\")?[0-9a-f]{60,70}\"?|0x[0-9a-f]{62}|[0-9a-fA-F]{64}|\\PC*|\u{1}", 0..20),
        ) {
            let json = crate::json::json_bytes(&texts);
            let stored = compress(&SplitText::of(&json)).unwrap();
            prop_assert_eq!(expand::<SplitText>(&stored).unwrap().join(), json);
        }
    }
}
