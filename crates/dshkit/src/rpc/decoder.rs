//! Cuts a byte stream into lines, in bounded memory.

use super::frame::{Frame, Loss, read_line};

/// How much of an oversized line is read to tell whose it was.
const HEAD_BYTES: usize = 4096;

pub(crate) struct Decoder {
    limit: usize,
    partial: Vec<u8>,
    /// Whether the rest of the current line is dropped, since it passed the limit.
    skipping: bool,
}

impl Decoder {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            partial: Vec::new(),
            skipping: false,
        }
    }

    pub(crate) fn feed(&mut self, mut bytes: &[u8], sink: &mut impl FnMut(Frame)) {
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            let piece = &bytes[..end];
            if self.partial.is_empty() && !self.skipping && end <= self.limit {
                read_line(piece, sink);
            } else {
                self.keep(piece, sink);
                self.end_line(sink);
            }
            bytes = &bytes[end + 1..];
        }
        self.keep(bytes, sink);
    }

    /// Reads what is held as a whole line.
    pub(crate) fn end_line(&mut self, sink: &mut impl FnMut(Frame)) {
        self.skipping = false;
        // Taken, so that one large frame does not keep its buffer for good.
        read_line(&std::mem::take(&mut self.partial), sink);
    }

    fn keep(&mut self, piece: &[u8], sink: &mut impl FnMut(Frame)) {
        if self.skipping {
            return;
        }
        if self.partial.len() + piece.len() <= self.limit {
            return self.partial.extend_from_slice(piece);
        }
        let held = std::mem::take(&mut self.partial);
        let head: Vec<u8> = held.iter().chain(piece).copied().take(HEAD_BYTES).collect();
        let loss = Loss::of(&String::from_utf8_lossy(&head), Some(self.limit));
        sink(loss.map_or(Frame::Noise, Frame::Lost));
        self.skipping = true;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn decode(chunks: impl IntoIterator<Item = impl AsRef<[u8]>>, limit: usize) -> Vec<Frame> {
        let (mut decoder, mut frames) = (Decoder::new(limit), Vec::new());
        for chunk in chunks {
            decoder.feed(chunk.as_ref(), &mut |frame| frames.push(frame));
        }
        frames.retain(|frame| !matches!(frame, Frame::Noise));
        frames
    }

    #[test]
    fn a_cut_frame_is_lost_and_the_one_glued_to_it_is_kept() {
        let line = r#"{"jsonrpc":"2.0","method":"m","params":{"sessionId":"a","x":{"jsonrpc":"2.0","id":7,"result":1}"#;
        let line = line.replace(r#""x":"#, r#""x"#) + "\n";
        let [Frame::Lost(loss), Frame::Response { id: 7, .. }] = &decode([line], 1000)[..] else {
            panic!("expected a loss and a response");
        };
        assert_eq!(loss.session.as_deref(), Some("a"));
    }

    #[test]
    fn an_oversized_response_names_its_call_and_spares_the_next() {
        let large = format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":3,\"result\":\"{}\"}}\n",
            "x".repeat(500)
        );
        let stream = large + "{\"jsonrpc\":\"2.0\",\"id\":4,\"result\":1}\n";
        let frames = decode(stream.as_bytes().chunks(7), 100);
        let [Frame::Lost(loss), Frame::Response { id: 4, .. }] = &frames[..] else {
            panic!("{frames:?}");
        };
        assert_eq!(loss.call, Some(3));
        assert!(loss.error().to_string().contains("100 bytes"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn frames_survive_any_split_and_any_noise(
            parts in prop::collection::vec(
                ("(.|\n|\u{2028}){0,20}", prop::collection::vec(any::<u8>(), 0..30), "\n|\r\n|\n\n"),
                1..8,
            ),
            chunk in 1..64usize,
        ) {
            let mut stream = Vec::new();
            for (text, noise, ending) in &parts {
                stream.extend(noise);
                stream.extend(json!({"jsonrpc": "2.0", "method": "m", "params": [text]}).to_string().bytes());
                stream.extend(ending.bytes());
            }
            let texts: Vec<String> = decode(stream.chunks(chunk), 10_000)
                .into_iter()
                .map(|frame| match frame {
                    Frame::Notification(notice) => notice.parse::<(String,)>().unwrap().0,
                    other => panic!("{other:?}"),
                })
                .collect();
            prop_assert_eq!(texts, parts.into_iter().map(|part| part.0).collect::<Vec<_>>());
        }
    }
}
