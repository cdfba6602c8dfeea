//! Takes the framing of server-sent events off a reply's lines, and passes all other lines on as they are.
//!
//! No line of JSON starts with the name of an event's field, so no label is needed to tell the two apart. The crates
//! that read events keep each one whole in memory, which a reply of any size cannot afford.

use super::scanner::{Scanner, Watcher};

const FIELDS: [(&[u8], Line); 5] = [
    (b"data:", Line::Json),
    (b"event:", Line::EventName),
    (b"id:", Line::Ignored),
    (b"retry:", Line::Ignored),
    (b":", Line::Ignored),
];
const EVENT_NAME_MAX_BYTES: usize = 32;

#[derive(Clone, Copy, Default, PartialEq)]
enum Line {
    /// Too little of it has come to tell.
    #[default]
    Unknown,
    Json,
    EventName,
    Ignored,
}

#[derive(Default)]
pub struct Lines {
    scanner: Scanner,
    line: Line,
    /// The start of a line that is still unknown, or an event's name.
    start: Vec<u8>,
    follows_carriage_return: bool,
    /// Decided by the first line, unless the reply's type has said so.
    is_event_stream: Option<bool>,
    pub has_error_event: bool,
}

impl Lines {
    pub fn new(is_labelled_event_stream: bool) -> Self {
        Self { is_event_stream: is_labelled_event_stream.then_some(true), ..Self::default() }
    }

    pub fn push(&mut self, mut text: &[u8], watcher: &mut impl Watcher) {
        while let Some(&first) = text.first() {
            if std::mem::take(&mut self.follows_carriage_return) && first == b'\n' {
                text = &text[1..];
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', text) else { return self.read_part(text, watcher) };
            self.read_part(&text[..end], watcher);
            self.end_line(watcher);
            self.follows_carriage_return = text[end] == b'\r';
            text = &text[end + 1..];
        }
    }

    /// Whether the reply is text with some JSON in it, such as a page or a translation.
    pub fn is_prose(&self) -> bool {
        self.scanner.has_prose && self.is_event_stream != Some(true)
    }

    /// A number at the very end may have been cut short, so it is not read.
    pub fn finish(&mut self, watcher: &mut impl Watcher) {
        self.scanner.end_document(watcher);
        self.end_line(watcher);
    }

    fn read_part(&mut self, mut part: &[u8], watcher: &mut impl Watcher) {
        while self.line == Line::Unknown {
            let Some((byte, rest)) = part.split_first() else { return };
            self.start.push(*byte);
            self.classify(watcher);
            part = rest;
        }
        match self.line {
            Line::Json => self.scanner.push(part, watcher),
            Line::EventName => self.start.extend(part.iter().take(EVENT_NAME_MAX_BYTES - self.start.len())),
            Line::Unknown | Line::Ignored => {}
        }
    }

    fn classify(&mut self, watcher: &mut impl Watcher) {
        let is_within_plain_json = self.is_event_stream == Some(false) && self.scanner.is_in_document();
        let field = FIELDS.iter().find(|(name, _)| name.starts_with(&self.start)).filter(|_| !is_within_plain_json);
        match field {
            Some((name, _)) if name.len() > self.start.len() => return,
            Some((_, line)) => self.line = *line,
            None => {
                self.line = Line::Json;
                self.scanner.push(&self.start, watcher);
            }
        }
        self.is_event_stream.get_or_insert(field.is_some());
        self.start.clear();
    }

    fn end_line(&mut self, watcher: &mut impl Watcher) {
        let is_event_stream = self.is_event_stream == Some(true);
        match self.line {
            Line::Unknown if self.start.is_empty() && is_event_stream => self.scanner.end_document(watcher),
            Line::Unknown | Line::Json => {
                self.scanner.push(&self.start, watcher);
                self.scanner.line_break(watcher);
            }
            Line::EventName => {
                self.has_error_event |= is_event_stream && self.start.trim_ascii().eq_ignore_ascii_case(b"error");
            }
            Line::Ignored => {}
        }
        self.line = Line::Unknown;
        self.start.clear();
    }
}
