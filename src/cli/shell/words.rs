//! Splits a line into words as zkCli does.
//!
//! A quote counts only at the start of a word, and nothing escapes anything, so JSON and backslashes
//! reach a node as they were typed. A POSIX splitter would change them.

use std::iter;

/// A word without its quotes, and the offset in the line at which it (or its opening quote) starts.
pub struct Word<'a> {
    pub start: usize,
    pub text: &'a str,
    /// Its opening quote has no partner.
    pub unclosed: bool,
}

pub fn scan(line: &str) -> impl Iterator<Item = Word<'_>> {
    let mut rest = line;
    iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let start = line.len() - rest.len();
        let (text, unclosed);
        ((text, rest), unclosed) = match rest.chars().next()? {
            quote @ ('"' | '\'') => match rest[1..].split_once(quote) {
                Some(parts) => (parts, false),
                None => ((&rest[1..], ""), true),
            },
            _ => (rest.split_once(|c: char| c.is_ascii_whitespace()).unwrap_or((rest, "")), false),
        };
        Some(Word { start, text, unclosed })
    })
}

/// `None` if a quote is left open. zkCli drops such a quote, and so stores half of the intended data.
pub fn split(line: &str) -> Option<Vec<String>> {
    scan(line).map(|word| (!word.unclosed).then(|| word.text.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn quotes_count_only_at_the_start_of_a_word() {
        let words = split(r#"  set	"/a b" '{"k": 1}' {"k":'v'} #x\y "" 'é'z "#).unwrap();
        assert_eq!(words, ["set", "/a b", r#"{"k": 1}"#, r#"{"k":'v'}"#, r"#x\y", "", "é", "z"]);
    }

    #[test]
    fn an_open_quote_is_refused() {
        assert_eq!(split("set /a 'two words"), None);
    }
}
