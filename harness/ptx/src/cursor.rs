//! Splits the text into tokens, and holds the parser's place among them.

use crate::{Error, MAX_NESTING, Number, link::Renaming};

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Token<'a> {
    /// A name or a mnemonic, with any dotted words that are attached to it.
    Word(&'a str),
    /// One dotted word, without the dot.
    Directive(&'a str),
    Number(&'a str),
    /// The inside of a quoted string.
    Text(&'a str),
    Punct(char),
    End,
}

#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    text: &'a str,
    pub token: Token<'a>,
    /// The line of `token`.
    pub line: u32,
    /// The bytes of `token` are `start..end`.
    start: usize,
    end: usize,
    depth: usize,
    renaming: &'a Renaming,
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

/// The length of the word that `rest` starts with, whatever its first byte.
fn word_length(rest: &[u8], dotted: bool) -> usize {
    let mut length = 1;
    loop {
        length += match rest[length..] {
            [byte, ..] if is_name_byte(byte) => 1,
            [b':', b':', byte, ..] if is_name_byte(byte) => 3,
            [b'.', byte, ..] if dotted && is_name_byte(byte) => 2,
            _ => return length,
        };
    }
}

fn number_length(rest: &[u8]) -> usize {
    let run = |from: usize| from + rest[from..].iter().take_while(|b| b.is_ascii_alphanumeric() || **b == b'.').count();
    let length = run(0);
    match (&rest[..length], rest.get(length)) {
        ([digits @ .., b'e' | b'E'], Some(b'+' | b'-')) if digits.iter().all(|b| !b.is_ascii_alphabetic()) => {
            run(length + 1)
        }
        _ => length,
    }
}

fn literal(text: &str) -> Option<Number> {
    let integer = |digits: &str, radix| {
        let value = u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix).ok()?;
        Some(Number::Int(value as i64))
    };
    match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => integer(digits, 16),
        Some(("0b" | "0B", digits)) => integer(digits, 2),
        Some(("0f" | "0F", digits)) if digits.len() == 8 => u32::from_str_radix(digits, 16).ok().map(Number::F32),
        Some(("0d" | "0D", digits)) if digits.len() == 16 => u64::from_str_radix(digits, 16).ok().map(Number::F64),
        _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(|value: f64| Number::F64(value.to_bits())),
        _ => integer(text, if text.starts_with('0') { 8 } else { 10 }),
    }
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, renaming: &'a Renaming) -> Result<Self> {
        let mut cursor = Cursor { text, token: Token::End, line: 1, start: 0, end: 0, depth: 0, renaming };
        cursor.advance()?;
        Ok(cursor)
    }

    pub fn advance(&mut self) -> Result<()> {
        self.start = self.end;
        self.skip_blanks()?;
        let rest = &self.text[self.start..];
        let bytes = rest.as_bytes();
        let length;
        self.token = match *bytes {
            [] => {
                length = 0;
                Token::End
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                length = number_length(bytes);
                Token::Number(&rest[..length])
            }
            [b'.', next, ..] if is_name_byte(next) => {
                length = word_length(bytes, false);
                Token::Directive(&rest[1..length])
            }
            [b'%', byte, ..] | [byte, ..] if is_name_byte(byte) => {
                length = word_length(bytes, true);
                if &rest[..length] == "WARP_SZ" { Token::Number("32") } else { Token::Word(&rest[..length]) }
            }
            [b'"', ..] => {
                let inside = rest[1..].find(['"', '\n']).filter(|&at| bytes[at + 1] == b'"');
                length = inside.ok_or_else(|| self.error("this string never ends"))? + 2;
                Token::Text(&rest[1..length - 1])
            }
            [byte, ..] if byte.is_ascii_punctuation() => {
                length = 1;
                Token::Punct(byte.into())
            }
            _ => return Err(self.error(format!("unexpected character {:?}", rest.chars().next().unwrap_or_default()))),
        };
        self.end = self.start + length;
        Ok(())
    }

    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            let rest = &self.text[self.start..];
            let length = match rest.as_bytes() {
                [byte, ..] if byte.is_ascii_whitespace() => 1,
                // A preprocessor leaves line markers behind.
                [b'/', b'/', ..] | [b'#', b' ', ..] | [b'#', b'l', b'i', b'n', b'e', ..] => {
                    rest.find('\n').unwrap_or(rest.len())
                }
                [b'/', b'*', ..] => rest[2..].find("*/").ok_or_else(|| self.error("this comment never ends"))? + 4,
                _ => return Ok(()),
            };
            self.line = self.line.saturating_add(rest[..length].bytes().filter(|&byte| byte == b'\n').count() as u32);
            self.start += length;
        }
    }

    /// The text from the current token on.
    pub fn rest(&self) -> &'a str {
        &self.text[self.start..]
    }

    /// An error at the current token.
    pub fn error(&self, message: impl Into<String>) -> Error {
        let column = self.text[..self.start].chars().rev().take_while(|&c| c != '\n').count() + 1;
        Error { line: self.line, column: column as u32, message: message.into() }
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        Err(self.error(match self.token {
            Token::End => format!("expected {what}, found the end of the text"),
            _ => format!("expected {what}, found `{:.60}`", &self.text[self.start..self.end]),
        }))
    }

    /// Steps over `token` if it is next.
    pub fn eat_token(&mut self, token: Token) -> Result<bool> {
        let found = self.token == token;
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    pub fn eat(&mut self, punct: char) -> Result<bool> {
        self.eat_token(Token::Punct(punct))
    }

    pub fn expect(&mut self, punct: char) -> Result<()> {
        if self.eat(punct)? { Ok(()) } else { self.expected(&format!("`{punct}`")) }
    }

    pub fn name(&mut self) -> Result<String> {
        let Token::Word(word) = self.token else { return self.expected("a name") };
        self.advance()?;
        Ok(self.renamed(word))
    }

    /// What a name of this module is called among those that it is linked with.
    pub fn renamed(&self, name: &str) -> String {
        self.renaming.names.get(name).map_or(name, String::as_str).to_owned()
    }

    /// The same for the number of a file, which is next.
    pub fn file(&mut self) -> Result<u32> {
        Ok(self.count::<u32>()?.saturating_add(self.renaming.first_file))
    }

    pub fn string(&mut self) -> Result<String> {
        let Token::Text(text) = self.token else { return self.expected("a string") };
        self.advance()?;
        Ok(text.to_owned())
    }

    /// A literal without a sign.
    pub fn literal(&mut self) -> Result<Number> {
        let Token::Number(text) = self.token else { return self.expected("a number") };
        let Some(number) = literal(text) else { return self.expected("a number of at most 64 bits") };
        self.advance()?;
        Ok(number)
    }

    /// A literal integer that fits in `T`.
    pub fn count<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let before = self.clone();
        match self.literal()? {
            Number::Int(value) => T::try_from(value as u64).or_else(|_| before.expected("a smaller number")),
            _ => before.expected("an integer"),
        }
    }

    /// Runs `parse` one level deeper. All recursion passes through here, which bounds the stack.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(self.error(format!("nested more than {MAX_NESTING} deep")));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    /// One or more items with commas between them.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(',')? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items with commas between them, and then `close`.
    pub fn list<T>(&mut self, close: char, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.eat(close)? {
            return Ok(Vec::new());
        }
        let items = self.nested(|cursor| cursor.separated(item))?;
        self.expect(close)?;
        Ok(items)
    }
}
