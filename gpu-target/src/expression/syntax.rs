//! Parsing an expression into a tree.

use std::fmt;
use std::str::FromStr;

use super::number::Number;
use crate::error::Error;

/// Longer expressions are refused, which bounds every recursion over one.
const MAX_TOKENS: usize = 256;

/// The binary operators, from those that bind most loosely to those that bind most tightly.
const BINARY: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<=", ">=", "<", ">"],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];
const UNARY: [&str; 6] = ["-", "+", "!", "~", "*", "&"];

#[derive(Debug, Clone)]
pub(crate) enum Node {
    Number(Number),
    Name(String),
    Member(Box<Node>, String),
    Unary(&'static str, Box<Node>),
    Binary(&'static str, Box<[Node; 2]>),
}

/// Names, numbers, members, subscripts and C's unary and binary operators. There are no casts, calls or assignments.
#[derive(Debug, Clone)]
pub struct Expression {
    text: String,
    pub(crate) root: Node,
}

impl fmt::Display for Expression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl FromStr for Expression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let tokens: Vec<&str> = tokens(text).take(MAX_TOKENS + 1).collect();
        if tokens.len() > MAX_TOKENS {
            return Err(Error::Request(format!("an expression can have at most {MAX_TOKENS} parts")));
        }
        let mut parser = Parser(&tokens);
        let root = parser.binary(0).filter(|_| parser.0.is_empty()).ok_or_else(|| {
            let place = parser.0.first().map_or("its end".into(), |token| format!("`{token}`"));
            Error::Request(format!("cannot read `{text}` at {place}; casts, calls and assignments are not supported"))
        })?;
        Ok(Self { text: text.trim().into(), root })
    }
}

fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let first = rest.chars().next()?;
        let is_number = rest.trim_start_matches('.').starts_with(|digit: char| digit.is_ascii_digit());
        let goes_on = |(at, character): (usize, char)| match character {
            '.' => is_number,
            '+' | '-' => is_number && rest[..at].ends_with(['e', 'E']) && !rest.starts_with("0x"),
            _ => character.is_alphanumeric() || "_$:".contains(character),
        };
        let word = rest.char_indices().find(|&next| !goes_on(next)).map_or(rest.len(), |(at, _)| at);
        let mut pairs = BINARY.iter().flat_map(|level| level.iter()).chain(&["->"]).filter(|pair| pair.len() == 2);
        let operator = if pairs.any(|pair| rest.starts_with(pair)) { 2 } else { first.len_utf8() };
        let token;
        (token, rest) = rest.split_at(if word > 0 { word } else { operator });
        Some(token)
    })
}

struct Parser<'a>(&'a [&'a str]);

impl Parser<'_> {
    fn take(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        let found = choices.iter().find(|choice| self.0.first() == Some(choice))?;
        self.0 = &self.0[1..];
        Some(found)
    }

    fn name(&mut self) -> Option<String> {
        self.0.first().filter(|word| word.starts_with(|first: char| first.is_alphabetic() || "_$".contains(first)))?;
        self.0.split_off_first().map(|name| name.to_string())
    }

    fn binary(&mut self, level: usize) -> Option<Node> {
        let Some(operators) = BINARY.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = self.take(operators) {
            left = Node::Binary(operator, Box::new([left, self.binary(level + 1)?]));
        }
        Some(left)
    }

    fn enclosed(&mut self, closing: &'static str) -> Option<Node> {
        let inner = self.binary(0)?;
        self.take(&[closing]).map(|_| inner)
    }

    fn unary(&mut self) -> Option<Node> {
        if let Some(operator) = self.take(&UNARY) {
            return Some(Node::Unary(operator, Box::new(self.unary()?)));
        }
        let mut node = match Number::parse(self.0.first()?) {
            Some(number) => self.0.split_off_first().map(|_| Node::Number(number))?,
            None if self.take(&["("]).is_some() => self.enclosed(")")?,
            None => Node::Name(self.name()?),
        };
        let target = |pointer| Node::Unary("*", Box::new(pointer));
        while let Some(operator) = self.take(&["[", ".", "->"]) {
            node = match operator {
                "[" => target(Node::Binary("+", Box::new([node, self.enclosed("]")?]))),
                "." => Node::Member(Box::new(node), self.name()?),
                _ => Node::Member(Box::new(target(node)), self.name()?),
            };
        }
        Some(node)
    }
}
