//! Parsing an expression into a tree.

use std::fmt;
use std::str::FromStr;

use super::number::Number;
use super::style::Style;
use super::type_names::{Base, TypeName};
use crate::error::Error;

/// Longer expressions are refused, which bounds every recursion over one.
const MAX_TOKENS: usize = 256;

/// The binary operators, from those that bind most loosely to those that bind most tightly.
const BINARY: [&[&str]; 11] = [
    &["@"],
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
const FUNCTIONS: [&str; 6] = ["isnan", "isinf", "isfinite", "fabs", "fabsf", "abs"];

#[derive(Debug, Clone)]
pub(crate) enum Node {
    Number(Number),
    Name(String),
    Member(Box<Node>, String),
    Cast(TypeName, Box<Node>),
    Call(&'static str, Box<Node>),
    Unary(&'static str, Box<Node>),
    Binary(&'static str, Box<[Node; 2]>),
}

/// Names, numbers, members, subscripts, casts, C's unary and binary operators, gdb's `@`, and a few functions on numbers.
/// There are no assignments.
#[derive(Debug, Clone)]
pub struct Expression {
    text: String,
    pub(crate) root: Node,
    pub(crate) style: Style,
}

impl Expression {
    /// Parses an expression that is to be printed, and so may follow a format such as `/x`.
    pub fn for_printing(text: &str) -> Result<Self, Error> {
        let Some(rest) = text.trim_start().strip_prefix('/') else { return text.parse() };
        let (letter, rest) = rest.split_at(rest.find(|next: char| !next.is_alphanumeric()).unwrap_or(rest.len()));
        Ok(Self { style: Style::parse(letter)?, ..rest.parse()? })
    }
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
            let (text, functions) = (text.trim(), FUNCTIONS.join(", "));
            Error::Request(format!(
                "cannot read `{text}` at {place}; there are no assignments, and no calls but {functions}"
            ))
        })?;
        Ok(Self { text: text.trim().into(), root, style: Style::default() })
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

    /// Takes a type in parentheses. A lone name of the program's counts as one only if no operator follows it.
    fn cast(&mut self) -> Option<TypeName> {
        let inner = self.0.strip_prefix(&["("])?;
        let end = inner.iter().position(|token| *token == ")")?;
        let (kind, rest) = (TypeName::parse(&inner[..end])?, &inner[end + 1..]);
        let is_operand_next = rest.first().is_some_and(|next| {
            *next != "."
                && (["!", "~"].contains(next)
                    || next.starts_with(|first: char| first.is_alphanumeric() || "_$(.".contains(first)))
        });
        if matches!(kind, TypeName { base: Base::Declared(_), pointers: 0 }) && !is_operand_next {
            return None;
        }
        self.0 = rest;
        Some(kind)
    }

    fn unary(&mut self) -> Option<Node> {
        if let Some(kind) = self.cast() {
            return Some(Node::Cast(kind, Box::new(self.unary()?)));
        }
        if let Some(operator) = self.take(&UNARY) {
            return Some(Node::Unary(operator, Box::new(self.unary()?)));
        }
        let mut node = match Number::parse(self.0.first()?) {
            Some(number) => self.0.split_off_first().map(|_| Node::Number(number))?,
            None if self.take(&["("]).is_some() => self.enclosed(")")?,
            None if self.0.get(1) == Some(&"(") => {
                let function = self.take(&FUNCTIONS)?;
                self.take(&["("])?;
                Node::Call(function, Box::new(self.enclosed(")")?))
            }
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn outline(node: &Node) -> String {
        match node {
            Node::Number(number) => number.to_string(),
            Node::Name(name) => name.clone(),
            Node::Member(record, name) => format!("{}.{name}", outline(record)),
            Node::Cast(kind, inner) => format!("cast{}({})", kind.pointers, outline(inner)),
            Node::Call(operator, inner) | Node::Unary(operator, inner) => format!("{operator}({})", outline(inner)),
            Node::Binary(operator, sides) => format!("({} {operator} {})", outline(&sides[0]), outline(&sides[1])),
        }
    }

    #[test]
    fn casts_are_told_from_parentheses() {
        for (text, expected) in [
            ("(x) - 1", "(x - 1)"),
            ("(int) - 1", "cast0(-(1))"),
            ("(x).y", "x.y"),
            ("(x * y) * z", "((x * y) * z)"),
            ("(index_t) x + 1", "(cast0(x) + 1)"),
            ("(const unsigned long long * const *) &x", "cast2(&(x))"),
            ("((c10::Half *) p)[2]@n + 1", "(*((cast1(p) + 2)) @ (n + 1))"),
            ("!isnan(x) && abs > 1", "(!(isnan(x)) && (abs > 1))"),
        ] {
            assert_eq!(outline(&text.parse::<Expression>().unwrap().root), expected);
        }
        for text in ["(long char) x", "(float)", "sqrt(x)", "(int * x) y", "() x", "/x y"] {
            assert!(text.parse::<Expression>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..ProptestConfig::default() })]

        #[test]
        fn parentheses_around_an_expression_change_nothing(text in r"(\(|\)|\*|-|@|/|\.|\[|]|int |x |1 |fabs|é){0,9}") {
            let _ = Expression::for_printing(&text);
            if let Ok(bare) = text.parse::<Expression>() && !text.contains("int") {
                let enclosed: Expression = format!("({text})").parse().unwrap();
                prop_assert_eq!(outline(&enclosed.root), outline(&bare.root));
            }
        }
    }
}
