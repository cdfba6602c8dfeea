//! Cuts text in any script into the terms that search compares.

use compact_str::CompactString;
use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

const TERM_MAX_BYTES: usize = 60;

/// Scripts that put no spaces between words, or that join particles to them: Thai, Lao, Myanmar, Khmer and CJK.
fn runs_together(letter: char) -> bool {
    matches!(letter, '\u{0e00}'..='\u{0eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3040}'..='\u{9fff}'
        | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{2ffff}')
}

/// Accents, and the optional vowel marks of Hebrew and Arabic. Other marks are part of their letter.
fn is_accent(letter: char) -> bool {
    matches!(letter, '\u{0300}'..='\u{036f}' | '\u{0591}'..='\u{05c7}' | '\u{064b}'..='\u{065f}')
}

/// Picks the stemmer by the word's script, which identifies these languages well enough. All other text, including all
/// Latin text, is treated as English.
fn stem(word: &str) -> CompactString {
    let language = match word.chars().next() {
        Some('\u{0370}'..='\u{03ff}') => Algorithm::Greek,
        Some('\u{0400}'..='\u{04ff}') => Algorithm::Russian,
        Some('\u{0600}'..='\u{06ff}') => Algorithm::Arabic,
        Some('\u{0b80}'..='\u{0bff}') => Algorithm::Tamil,
        _ => Algorithm::English,
    };
    let stemmer = Stemmer::create(language);
    if word.is_ascii() {
        stemmer.stem(word).into()
    } else {
        stemmer.stem(&word.replace('ß', "ss").replace('ς', "σ")).into()
    }
}

/// Calls `found` with each term of `text`: its words in lower case, without accents, and stemmed. In scripts without
/// spaces, each character and each pair of neighbours is a term.
pub fn terms(text: &str, mut found: impl FnMut(CompactString)) {
    let folded: String =
        if text.is_ascii() { text.into() } else { text.nfkd().filter(|letter| !is_accent(*letter)).nfc().collect() };

    let mut emit = |word: &mut CompactString| {
        if (1..=TERM_MAX_BYTES).contains(&word.len()) {
            found(stem(word));
        }
        word.clear();
    };
    let mut word = CompactString::default();
    let mut previous = ' ';
    for letter in folded.chars() {
        let in_word = letter.is_alphanumeric() || is_combining_mark(letter);
        if !in_word || runs_together(letter) || previous.is_lowercase() && letter.is_uppercase() {
            emit(&mut word);
        }
        if runs_together(letter) && in_word {
            emit(&mut CompactString::from_iter([letter]));
            if runs_together(previous) {
                emit(&mut CompactString::from_iter([previous, letter]));
            }
        } else if in_word {
            word.extend(letter.to_lowercase());
        }
        previous = letter;
    }
    emit(&mut word);
}

#[cfg(test)]
mod tests {
    fn terms(text: &str) -> Vec<String> {
        let mut all = Vec::new();
        super::terms(text, |term| all.push(term.into()));
        all
    }

    #[test]
    fn different_spellings_of_a_word_give_the_same_terms() {
        assert_eq!(terms("getForecasts"), terms("GET forecast"));
        assert_eq!(terms("Météo"), terms("meteo"));
        assert_eq!(terms("ПОГОДА"), terms("погоды"));
        assert!(terms("今日の天気予報").contains(&"天気".to_owned()));
    }
}
