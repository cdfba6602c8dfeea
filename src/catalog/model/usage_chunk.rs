//! Takes the chunk that only reports usage out of a streamed chat completion. It has no choices, so a program that did
//! not ask for it would fail on `choices[0]`.

use bytes::Bytes;
use memchr::memmem;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// A longer event is not that chunk, and is passed on before it has ended.
const EVENT_MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct UsageChunkFilter {
    /// The start of an event that has not ended.
    event: Vec<u8>,
}

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<IgnoredAny>>,
    usage: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
}

fn is_usage_only(event: &[u8]) -> bool {
    if memmem::find(event, b"prompt_tokens").is_none() {
        return false;
    }
    let data = event.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"data:"));
    serde_json::from_slice::<Chunk>(&data.collect::<Vec<_>>().join(&b'\n')).is_ok_and(|chunk| {
        chunk.usage.is_some() && chunk.error.is_none() && chunk.choices.is_none_or(|choices| choices.is_empty())
    })
}

impl UsageChunkFilter {
    /// What may be passed on now.
    pub fn push(&mut self, piece: &[u8]) -> Bytes {
        let mut passed = Vec::with_capacity(piece.len());
        for line in piece.split_inclusive(|byte| *byte == b'\n') {
            self.event.extend_from_slice(line);
            let has_ended = self.event.ends_with(b"\n\n") || self.event.ends_with(b"\n\r\n");
            if has_ended && is_usage_only(&self.event) {
                self.event.clear();
            } else if has_ended || self.event.len() > EVENT_MAX_BYTES {
                passed.append(&mut self.event);
            }
        }
        passed.into()
    }

    /// What is left when the stream ends.
    pub fn finish(self) -> Bytes {
        if is_usage_only(&self.event) { Bytes::new() } else { self.event.into() }
    }

    pub fn whole(body: &[u8]) -> Bytes {
        let mut filter = Self::default();
        [filter.push(body), filter.finish()].concat().into()
    }
}

#[cfg(test)]
mod tests {
    use super::UsageChunkFilter;

    #[test]
    fn only_the_chunk_without_choices_is_taken_out_wherever_the_stream_is_split() {
        let kept = "data: {\"choices\":[{}],\"usage\":{\"prompt_tokens\":1}}\r\n\r\n";
        let stream = format!("{kept}data: {{\"choices\":[],\"usage\":{{\"prompt_tokens\":1}}}}\n\ndata: [DONE]\n\n");
        for split in 0..stream.len() {
            let (first, second) = stream.as_bytes().split_at(split);
            let mut filter = UsageChunkFilter::default();
            let passed = [filter.push(first), filter.push(second), filter.finish()].concat();
            assert_eq!(passed, format!("{kept}data: [DONE]\n\n").as_bytes());
        }
    }
}
