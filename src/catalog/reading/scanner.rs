//! Finds the values at given JSON pointers in a run of JSON documents, a piece at a time.
//!
//! It is no validator. A parser gives up at `NaN` or a bad escape, and with that would lose a count that stands
//! elsewhere. This follows only strings and brackets, so its memory does not depend on the text.

use crate::catalog::error_rule::Seen;

/// A longer key matches no pointer, and a longer value is cut here.
const TOKEN_MAX_BYTES: usize = 512;

/// One bit for each path.
type Paths = u128;
pub const PATHS_MAX: usize = Paths::BITS as usize;

#[derive(Clone, Debug)]
pub enum Segment {
    Name(String),
    AnyItem,
}

pub fn segments(pointer: &str) -> impl Iterator<Item = Segment> {
    pointer.split('/').skip(1).map(|name| Segment::Name(name.replace("~1", "/").replace("~0", "~")))
}

pub trait Watcher {
    fn paths(&self) -> &[Vec<Segment>];
    fn saw(&mut self, path: usize, seen: Seen<'_>);
    /// A document has ended, or an item of a list that is a whole document.
    fn document_ended(&mut self);
}

/// An open object or list that some path leads to or through.
struct Frame {
    is_object: bool,
    /// The paths that end at this container.
    ending: Paths,
    /// The paths that go on inside it.
    inside: Paths,
    /// Those of them that lead to the member whose key was read last.
    member: Paths,
    expects_key: bool,
    values: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Within {
    #[default]
    Structure,
    Word,
    Text,
    Escape,
}

#[derive(Default)]
pub struct Scanner {
    frames: Vec<Frame>,
    /// How many containers are open below the last frame. No path leads into them, so they are only counted.
    skipped_depth: usize,
    within: Within,
    token: Vec<u8>,
    keeps_token: bool,
    /// The paths that end at the scalar which is being read.
    ending: Paths,
    may_open_value: bool,
    is_line_start: bool,
    /// There was text between the documents.
    pub has_prose: bool,
}

fn each(mut paths: Paths) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let path = (paths != 0).then(|| paths.trailing_zeros() as usize)?;
        paths &= paths - 1;
        Some(path)
    })
}

fn those(paths: Paths, wanted: impl Fn(usize) -> bool) -> Paths {
    each(paths).filter(|path| wanted(*path)).fold(0, |chosen, path| chosen | 1 << path)
}

impl Scanner {
    pub fn is_in_document(&self) -> bool {
        !self.frames.is_empty()
    }

    /// Gives up on an unfinished document. What was seen in it stands.
    pub fn end_document(&mut self, watcher: &mut impl Watcher) {
        self.frames.clear();
        self.skipped_depth = 0;
        self.within = Within::Structure;
        watcher.document_ended();
    }

    pub fn line_break(&mut self, watcher: &mut impl Watcher) {
        self.push(b" ", watcher);
        self.is_line_start = true;
    }

    /// `text` holds no line break.
    pub fn push(&mut self, mut text: &[u8], watcher: &mut impl Watcher) {
        while let Some(&byte) = text.first() {
            // An object that starts a line where no value is due shows that the line before was cut short.
            if self.is_line_start && !byte.is_ascii_whitespace() {
                self.is_line_start = false;
                if byte == b'{' && (self.within != Within::Structure || !self.may_open_value) {
                    self.end_document(watcher);
                }
            }
            let taken = match self.within {
                Within::Text => self.read_text(text, watcher),
                Within::Escape => {
                    self.keep(&[byte]);
                    self.within = Within::Text;
                    1
                }
                Within::Word if !b" \t,:[]{}\"".contains(&byte) => {
                    self.keep(&[byte]);
                    1
                }
                Within::Word => {
                    self.end_scalar(watcher);
                    0
                }
                Within::Structure => {
                    self.read_structure(byte, watcher);
                    1
                }
            };
            text = &text[taken..];
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.keeps_token {
            self.token.extend_from_slice(&bytes[..bytes.len().min(TOKEN_MAX_BYTES - self.token.len())]);
        }
    }

    fn read_text(&mut self, text: &[u8], watcher: &mut impl Watcher) -> usize {
        let Some(end) = memchr::memchr2(b'"', b'\\', text) else {
            self.keep(text);
            return text.len();
        };
        if text[end] == b'"' {
            self.keep(&text[..end]);
            self.end_scalar(watcher);
        } else {
            self.keep(&text[..=end]);
            self.within = Within::Escape;
        }
        end + 1
    }

    fn read_structure(&mut self, byte: u8, watcher: &mut impl Watcher) {
        match byte {
            b' ' | b'\t' => return,
            b'{' | b'[' => self.open(byte == b'{', watcher),
            _ if !self.is_in_document() => self.has_prose |= !byte.is_ascii_control(),
            b'}' | b']' => self.close(watcher),
            b',' | b':' => {
                if let Some(frame) = self.frames.last_mut().filter(|_| self.skipped_depth == 0) {
                    frame.expects_key = frame.is_object && byte == b',';
                }
            }
            b'"' => self.begin_scalar(Within::Text, watcher),
            _ => {
                self.begin_scalar(Within::Word, watcher);
                self.keep(&[byte]);
            }
        }
        let expects_key = self.skipped_depth == 0 && self.frames.last().is_some_and(|frame| frame.expects_key);
        self.may_open_value = matches!(byte, b':' | b',' | b'[') && !expects_key;
    }

    /// Counts a value that begins here. Gives the paths that end at it, and those that go on inside it.
    fn begin_value(&mut self, paths: &[Vec<Segment>]) -> (Paths, Paths) {
        let depth = self.frames.len();
        let Some(frame) = self.frames.last_mut() else { return (0, (0..paths.len()).fold(0, |all, _| all << 1 | 1)) };
        let leads_here = |path: usize| match &paths[path][depth - 1] {
            Segment::Name(name) => name.parse() == Ok(frame.values),
            Segment::AnyItem => true,
        };
        let leading = if frame.is_object { std::mem::take(&mut frame.member) } else { those(frame.inside, leads_here) };
        frame.values += 1;
        let ending = those(leading, |path| paths[path].len() == depth);
        (ending, leading & !ending)
    }

    fn open(&mut self, is_object: bool, watcher: &mut impl Watcher) {
        let (ending, inside) = if self.skipped_depth == 0 { self.begin_value(watcher.paths()) } else { (0, 0) };
        if ending | inside == 0 && self.is_in_document() {
            self.skipped_depth += 1;
        } else {
            self.frames.push(Frame { is_object, ending, inside, member: 0, expects_key: is_object, values: 0 });
        }
    }

    fn close(&mut self, watcher: &mut impl Watcher) {
        if self.skipped_depth > 0 {
            self.skipped_depth -= 1;
            return;
        }
        let Some(frame) = self.frames.pop() else { return };
        each(frame.ending).for_each(|path| watcher.saw(path, Seen::Container { is_empty: frame.values == 0 }));
        if matches!(self.frames[..], [] | [Frame { is_object: false, .. }]) {
            watcher.document_ended();
        }
    }

    fn begin_scalar(&mut self, within: Within, watcher: &mut impl Watcher) {
        let is_skipped = self.skipped_depth > 0;
        let is_key = !is_skipped && self.frames.last().is_some_and(|frame| frame.expects_key);
        self.ending = if is_skipped || is_key { 0 } else { self.begin_value(watcher.paths()).0 };
        self.keeps_token = is_key || self.ending != 0;
        self.token.clear();
        self.within = within;
    }

    fn end_scalar(&mut self, watcher: &mut impl Watcher) {
        self.within = Within::Structure;
        if !self.keeps_token {
            return;
        }
        let written = String::from_utf8_lossy(&self.token);
        let unescaped: Option<String> =
            written.contains('\\').then(|| serde_json::from_str(&format!("\"{written}\"")).ok()).flatten();
        let text = unescaped.as_deref().unwrap_or(&written);
        let depth = self.frames.len();
        match self.frames.last_mut().filter(|frame| frame.expects_key) {
            Some(frame) => {
                let paths = watcher.paths();
                let names_it = |path: usize| matches!(&paths[path][depth - 1], Segment::Name(name) if name == text);
                frame.member = those(frame.inside, names_it);
            }
            None => each(self.ending).for_each(|path| watcher.saw(path, Seen::Scalar(text))),
        }
    }
}
