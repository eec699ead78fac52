//! Turning a breakpoint's condition into one that the kernel can test by itself.
//!
//! The result is only a filter, and the real condition is still tested in the warps that pass it. So it must hold wherever
//! the real one holds, and a part that the kernel cannot compute counts as true.

use cuda_code::cubin::{Storage, arguments};
use cuda_code::ids::Bank;
use cuda_code::names;
use cuda_code::rewrite::{Condition, Operator, Outcomes, Reading, Shift, Word};
use gimli::constants::DW_AT_const_value;

use super::values::Type;
use crate::device::constants::DriverConstants;
use crate::expression::number::{Format, Number};
use crate::expression::syntax::{Expression, Node};
use crate::expression::type_names::Base;
use crate::modules::code::Code;
use crate::view::shadow::recipes::Recipe;
use crate::view::window::{LINE, frame};

const SIGN: u32 = 1 << 31;

/// The filter for a condition at an instruction.
pub(crate) fn filter_for(code: &Code, condition: &Expression) -> Condition {
    let mut translator = Translator { code, lacks_name: false };
    let filter = translator.condition(&condition.root, true);
    // A mistyped name must make a stop at the first hit, where the user is told of it.
    if translator.lacks_name { Condition::ALWAYS } else { filter }
}

/// A value after the integer promotions.
#[derive(Debug, Clone)]
enum Value {
    Constant(Number),
    Integer(Integer),
    Single(Word),
}

#[derive(Debug, Clone)]
struct Integer {
    low: Word,
    /// Only one of 64 bits has this.
    high: Option<Word>,
    is_signed: bool,
}

impl Integer {
    fn short(low: Word, is_signed: bool) -> Self {
        Self { low, high: None, is_signed }
    }

    /// The upper word that it has as a number of 64 bits.
    fn extension(&self) -> Word {
        let extended =
            || if self.is_signed { self.low.clone().shifted(Shift::RightWithSign, 31) } else { Word::Constant(0) };
        self.high.clone().unwrap_or_else(extended)
    }
}

impl Value {
    /// `word` gives each 32 bits of what is stored.
    fn of(format: Format, word: impl Fn(usize) -> Option<Word>) -> Option<Self> {
        let narrow = |size: u64, shift| {
            let spare = 32 - 8 * size as u32;
            Some(Integer::short(word(0)?.shifted(Shift::Left, spare).shifted(shift, spare), true))
        };
        Some(Self::Integer(match format {
            Format::Single => return word(0).map(Self::Single),
            Format::BFloat16 => return Some(Self::Single(word(0)?.shifted(Shift::Left, 16))),
            Format::Boolean => narrow(1, Shift::Right)?,
            Format::Integer { size: size @ (1 | 2), is_signed } => {
                narrow(size, if is_signed { Shift::RightWithSign } else { Shift::Right })?
            }
            Format::Integer { size: 4, is_signed } => Integer::short(word(0)?, is_signed),
            Format::Integer { size: 8, is_signed } => Integer { low: word(0)?, high: Some(word(1)?), is_signed },
            _ => return None,
        }))
    }

    fn integer(&self) -> Option<Integer> {
        match *self {
            Self::Integer(ref integer) => Some(integer.clone()),
            Self::Constant(Number::Truth(holds)) => Some(Integer::short(Word::Constant(holds.into()), true)),
            Self::Constant(Number::Integer { value, is_long, is_signed }) => {
                let high = is_long.then_some(Word::Constant((value >> 32) as u32));
                Some(Integer { low: Word::Constant(value as u32), high, is_signed })
            }
            _ => None,
        }
    }
}

/// The outcomes for which the opposite order of the same two sides holds.
fn mirrored(outcomes: Outcomes) -> Outcomes {
    let both = Outcomes::LESS | Outcomes::GREATER;
    if outcomes.intersects(both) && !outcomes.contains(both) { outcomes ^ both } else { outcomes }
}

fn outcomes_of(operator: &str) -> Option<Outcomes> {
    Some(match operator {
        "==" => Outcomes::EQUAL,
        "!=" => !Outcomes::EQUAL,
        "<" => Outcomes::LESS,
        "<=" => Outcomes::LESS | Outcomes::EQUAL,
        ">" => Outcomes::GREATER,
        ">=" => Outcomes::GREATER | Outcomes::EQUAL,
        _ => return None,
    })
}

fn compare(left: Value, outcomes: Outcomes, right: Value) -> Option<Condition> {
    match (left, right) {
        (Value::Single(left), Value::Single(right)) => {
            Some(Condition::Compare(Reading::Float, outcomes, [left, right]))
        }
        (Value::Single(left), Value::Constant(right)) => Some(compare_with_number(left, outcomes, right)),
        (left @ Value::Constant(_), right @ Value::Single(_)) => compare(right, mirrored(outcomes), left),
        (left, right) => Some(compare_integers(left.integer()?, outcomes, right.integer()?)),
    }
}

/// C compares a float with a double as doubles. Where no float equals the double, the nearest one gives the same order.
fn compare_with_number(word: Word, outcomes: Outcomes, number: Number) -> Condition {
    let (nearest, mut own) = (number.real() as f32, outcomes);
    match number {
        Number::Double(exact) if f64::from(nearest) < exact => {
            own.set(Outcomes::EQUAL, outcomes.contains(Outcomes::LESS))
        }
        Number::Double(exact) if f64::from(nearest) > exact => {
            own.set(Outcomes::EQUAL, outcomes.contains(Outcomes::GREATER))
        }
        _ => {}
    }
    Condition::Compare(Reading::Float, own, [word, Word::Constant(nearest.to_bits())])
}

fn compare_integers(left: Integer, outcomes: Outcomes, right: Integer) -> Condition {
    let is_long = left.high.is_some() || right.high.is_some();
    let is_signed = [&left, &right].iter().all(|side| side.is_signed || side.high.is_some() != is_long);
    let reading = if is_signed { Reading::Signed } else { Reading::Unsigned };
    if !is_long {
        return Condition::Compare(reading, outcomes, [left.low, right.low]);
    }
    let highs = [left.extension(), right.extension()];
    let by_lows = Condition::all([
        Condition::Compare(reading, Outcomes::EQUAL, highs.clone()),
        Condition::Compare(Reading::Unsigned, outcomes, [left.low, right.low]),
    ]);
    Condition::any([by_lows, Condition::Compare(reading, outcomes - Outcomes::EQUAL, highs)])
}

/// Divides by a power of two, which is `1 << bits`. C rounds towards zero.
fn quotient(dividend: Word, bits: u32, is_signed: bool) -> Word {
    if !is_signed {
        return dividend.shifted(Shift::Right, bits);
    }
    let bias = dividend.clone().shifted(Shift::RightWithSign, 31).with(Operator::And, Word::Constant((1 << bits) - 1));
    bias.with(Operator::Add, dividend).shifted(Shift::RightWithSign, bits)
}

/// The kernel computes only with integers of 32 bits.
fn arithmetic(left: Value, operator: &str, right: Value) -> Option<Value> {
    if let (Value::Constant(left), Value::Constant(right)) = (&left, &right) {
        return left.apply(operator, *right).ok().map(Value::Constant);
    }
    let [left, right] = [left, right].map(|side| side.integer().filter(|own| own.high.is_none()));
    let (left, right) = (left?, right?);
    let is_signed = left.is_signed && (right.is_signed || ["<<", ">>"].contains(&operator));
    let result = match (left.low, operator, right.low) {
        (left, "+", right) => left.with(Operator::Add, right),
        (left, "-", right) => left.with(Operator::Subtract, right),
        (left, "*", right) => left.with(Operator::Multiply, right),
        (left, "&", right) => left.with(Operator::And, right),
        (left, "|", right) => left.with(Operator::Or, right),
        (left, "^", right) => left.with(Operator::Xor, right),
        (left, "<<", Word::Constant(distance @ ..32)) => left.shifted(Shift::Left, distance),
        (left, ">>", Word::Constant(distance @ ..32)) => {
            left.shifted(if is_signed { Shift::RightWithSign } else { Shift::Right }, distance)
        }
        (left, "/", Word::Constant(divisor @ ..SIGN)) if divisor.is_power_of_two() => {
            quotient(left, divisor.ilog2(), is_signed)
        }
        (left, "%", Word::Constant(divisor @ ..SIGN)) if divisor.is_power_of_two() => {
            let whole = quotient(left.clone(), divisor.ilog2(), is_signed).shifted(Shift::Left, divisor.ilog2());
            left.with(Operator::Subtract, whole)
        }
        _ => return None,
    };
    Some(Value::Integer(Integer::short(result, is_signed)))
}

/// Bounds the size of what an operation makes, since some of them repeat an operand.
fn is_small(value: &Value) -> bool {
    const MOST_OPERATIONS: usize = 64;
    fn size(word: &Word) -> usize {
        match word {
            Word::Binary(_, sides) => 1 + size(&sides[0]) + size(&sides[1]),
            Word::Shifted(_, inner, _) => 1 + size(inner),
            _ => 1,
        }
    }
    value.integer().is_none_or(|own| size(&own.low) + own.high.as_ref().map_or(0, size) <= MOST_OPERATIONS)
}

struct Translator<'a> {
    code: &'a Code,
    lacks_name: bool,
}

impl Translator<'_> {
    /// A condition that holds at least in the lanes in which the truth of `node` is `wanted`.
    fn condition(&mut self, node: &Node, wanted: bool) -> Condition {
        let with_truth = |outcomes: Outcomes| if wanted { outcomes } else { !outcomes };
        let exact = match node {
            Node::Unary("!", inner) => return self.condition(inner, !wanted),
            Node::Binary(operator @ ("&&" | "||"), sides) => {
                let parts = sides.each_ref().map(|side| self.condition(side, wanted));
                return if (*operator == "&&") == wanted { Condition::all(parts) } else { Condition::any(parts) };
            }
            Node::Binary(operator, sides) if outcomes_of(operator).is_some() => {
                let [left, right] = sides.each_ref().map(|side| self.value(side));
                (|| compare(left?, with_truth(outcomes_of(operator)?), right?))()
            }
            Node::Call(function @ ("isnan" | "isinf" | "isfinite"), inner) => {
                let outcomes = match *function {
                    "isnan" => Outcomes::UNORDERED,
                    "isinf" => Outcomes::EQUAL,
                    _ => Outcomes::LESS,
                };
                let infinity = Value::Constant(Number::Single(f32::INFINITY));
                self.magnitude(inner).and_then(|value| compare(value, with_truth(outcomes), infinity))
            }
            _ => {
                let zero = Value::Constant(Format::INT.decode(0));
                self.value(node).and_then(|value| compare(value, with_truth(!Outcomes::EQUAL), zero))
            }
        };
        exact.unwrap_or(Condition::ALWAYS)
    }

    fn magnitude(&mut self, node: &Node) -> Option<Value> {
        let Value::Single(word) = self.value(node)? else { return None };
        Some(Value::Single(word.with(Operator::And, Word::Constant(!SIGN))))
    }

    fn value(&mut self, node: &Node) -> Option<Value> {
        let minus_one = Value::Constant(Format::INT.decode(u64::MAX));
        let value = match node {
            Node::Number(number) => Some(Value::Constant(*number)),
            Node::Name(name) => self.look_up(name),
            Node::Member(record, member) => self.coordinate(record, member),
            Node::Call("fabs" | "fabsf" | "abs", inner) => self.magnitude(inner),
            Node::Unary("+", inner) => self.value(inner),
            Node::Unary("~", inner) => arithmetic(self.value(inner)?, "^", minus_one),
            Node::Unary("-", inner) => match self.value(inner)? {
                Value::Single(word) => Some(Value::Single(word.with(Operator::Xor, Word::Constant(SIGN)))),
                other => arithmetic(other, "*", minus_one),
            },
            Node::Binary("&&" | "||" | "@", _) | Node::Call(..) | Node::Unary(..) => None,
            Node::Binary(operator, sides) => {
                let [left, right] = sides.each_ref().map(|side| self.value(side));
                arithmetic(left?, operator, right?)
            }
            Node::Cast(kind, inner) => match (&kind.base, kind.pointers, self.value(inner)?) {
                (&Base::Scalar(format @ Format::Integer { .. }), 0, value) => {
                    let integer = value.integer()?;
                    Value::of(format, |index| Some(if index == 0 { integer.low.clone() } else { integer.extension() }))
                }
                (Base::Scalar(Format::Single), 0, value @ Value::Single(_)) => Some(value),
                _ => None,
            },
        };
        value.filter(is_small)
    }

    /// A part of `threadIdx` or of one of its kind.
    fn coordinate(&self, record: &Node, member: &str) -> Option<Value> {
        let (Node::Name(name), image) = (record, &self.code.image) else { return None };
        let axis = ["x", "y", "z"].iter().position(|axis| *axis == member)?;
        let in_bank = |start: usize| Word::InBank((start + 4 * axis) as u32);
        let word = match name.as_str() {
            _ if image.local(name, self.code.offset).is_some() => return None,
            "threadIdx" => Word::Thread(axis),
            "blockIdx" => Word::Block(axis),
            "blockDim" => in_bank(DriverConstants::of(self.code.instruction()?.architecture)?.block_dim),
            "gridDim" => in_bank(DriverConstants::of(self.code.instruction()?.architecture)?.grid_dim),
            _ => return None,
        };
        Some(Value::Integer(Integer::short(word, false)))
    }

    fn look_up(&mut self, name: &str) -> Option<Value> {
        let (image, offset) = (&self.code.image, self.code.offset);
        // In a method, any other name may be a member's.
        let is_in_method = image.local("this", offset).is_some();
        match image.local(name, offset).or_else(|| image.global(name).filter(|_| !is_in_method)) {
            Some(entry) => self.variable(entry),
            None if is_in_method => None,
            None if name == "warpSize" => Some(Value::Constant(Format::INT.decode(cuda_code::ids::WARP_SIZE.into()))),
            None => {
                let argument = self.argument(name);
                self.lacks_name |= argument.is_none();
                let (offset, kind) = argument?;
                self.parameter(&kind, offset)
            }
        }
    }

    /// The offset and the type of the kernel's argument with a name such as `arg0`.
    fn argument(&self, name: &str) -> Option<(u64, Type)> {
        let (number, kernel) =
            (name.strip_prefix("arg")?.parse().ok()?, self.code.function().filter(|own| own.is_kernel)?);
        let types = names::parameter_types(&kernel.name);
        let (parameter, kind) = arguments::of(kernel, &types).nth(number)?;
        Some((parameter.offset, Type::of_argument(kind, parameter.size)))
    }

    fn parameter(&self, kind: &Type, offset: u64) -> Option<Value> {
        let &Type::Scalar(format) = kind else { return None };
        let start = u16::try_from(self.code.image.cubin.parameter_base.checked_add(offset)?).ok().map(u32::from)?;
        let word = |index: usize| Word::InBank(start / 4 * 4 + 4 * index as u32).shifted(Shift::Right, start % 4 * 8);
        Value::of(format, |index| Some(word(index))).filter(|_| u64::from(start).is_multiple_of(format.size()))
    }

    fn variable(&mut self, entry: usize) -> Option<Value> {
        let (image, pc) = (&self.code.image, self.code.offset);
        let kind = Type::of(image, entry, 0);
        let mut recipes = image.shadow.recipes.get(&entry).into_iter().flatten();
        let recipe = recipes.find(|(range, _)| range.contains(&pc)).map(|found| found.1);
        let recipe = recipe.or(image.cubin.debug_info.number(entry, DW_AT_const_value).map(Recipe::Constant));
        self.lacks_name |= recipe.is_none();
        let (Type::Scalar(format), function) = (&kind, image.cubin.function_index(pc)?) else { return None };
        // In the prologue the stack pointer may not be set yet.
        let on_stack = |base, distance: i64| {
            let fits = distance % 4 == 0 && distance.unsigned_abs() < 1 << 22 && pc >= image.shadow.bodies[function];
            fits.then_some(Word::Local(base, distance as i32))
        };
        match recipe? {
            Recipe::Constant(bits) => Some(Value::Constant(format.decode(bits))),
            Recipe::InFrame(offset) => {
                let variable =
                    image.shadow.variables[function].get((offset.checked_sub(frame::VARIABLES)? / LINE) as usize)?;
                Value::of(*format, |index| match variable.places(index, pc).next()? {
                    Storage::Register { bank: bank @ (Bank::General | Bank::Uniform), index, shift } => {
                        Some(Word::Register(bank, index).shifted(Shift::Right, shift))
                    }
                    Storage::Spilled { base: Some(base), offset } => on_stack(base, offset.into()),
                    _ => None,
                })
            }
            Recipe::ThroughFrame(frame::PARAMETER_BASE, offset) => self.parameter(&kind, offset.try_into().ok()?),
            Recipe::ThroughFrame(frame::CFA, distance) => {
                let (base, size) = image.cubin.call_frames.row_at(pc)?.cfa?;
                Value::of(*format, |index| on_stack(base, size.checked_add(distance)?.checked_add(4 * index as i64)?))
            }
            Recipe::ThroughFrame(..) | Recipe::Through(..) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// `Word::InBank` stands for a word of one of the two operands.
    fn compute(word: &Word, operands: [u64; 2]) -> u32 {
        match word {
            Word::Constant(value) => *value,
            Word::InBank(index) => (operands[*index as usize / 2] >> (index % 2 * 32)) as u32,
            Word::Shifted(shift, inner, distance) => match (shift, compute(inner, operands)) {
                (Shift::Left, value) => value << distance,
                (Shift::Right, value) => value >> distance,
                (Shift::RightWithSign, value) => (value as i32 >> distance) as u32,
            },
            Word::Binary(operator, sides) => match (operator, sides.each_ref().map(|side| compute(side, operands))) {
                (Operator::Add, [left, right]) => left.wrapping_add(right),
                (Operator::Subtract, [left, right]) => left.wrapping_sub(right),
                (Operator::Multiply, [left, right]) => left.wrapping_mul(right),
                (Operator::And, [left, right]) => left & right,
                (Operator::Or, [left, right]) => left | right,
                (Operator::Xor, [left, right]) => left ^ right,
            },
            other => panic!("{other:?}"),
        }
    }

    fn holds(condition: &Condition, operands: [u64; 2]) -> bool {
        match condition {
            Condition::All(parts) => parts.iter().all(|part| holds(part, operands)),
            Condition::Any(parts) => parts.iter().any(|part| holds(part, operands)),
            Condition::Compare(reading, outcomes, sides) => {
                let [left, right] = sides.each_ref().map(|side| compute(side, operands));
                let order = match reading {
                    Reading::Signed => (left as i32).partial_cmp(&(right as i32)),
                    Reading::Unsigned => left.partial_cmp(&right),
                    Reading::Float => f32::from_bits(left).partial_cmp(&f32::from_bits(right)),
                };
                outcomes.bits() & order.map_or(8, |order| 1 << (order as i8 + 1)) != 0
            }
        }
    }

    fn formats() -> impl Strategy<Value = Format> {
        let integer =
            (0..4u32, any::<bool>()).prop_map(|(power, is_signed)| Format::Integer { size: 1 << power, is_signed });
        prop_oneof![3 => integer, 2 => Just(Format::Single), 1 => Just(Format::Double), 1 => Just(Format::BFloat16)]
    }

    fn bits() -> impl Strategy<Value = u64> {
        let floats = [0.1f32, -0.1, 0.0, -0.0, f32::NAN, f32::INFINITY, f32::MAX].map(|own| own.to_bits().into());
        let doubles = [0.1, -0.1, 0.1f32.into(), 1e300, 1e-300, f64::NAN].map(f64::to_bits);
        let edges = [&floats[..], &doubles, &[1 << 31, 1 << 32, 1 << 63, u32::MAX.into()]].concat();
        prop_oneof![any::<u64>(), (-40..40i64).prop_map(|small| small as u64), prop::sample::select(edges)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_the_kernel_computes_is_what_the_evaluator_does(
            formats in [formats(), formats()],
            operands in [bits(), bits()],
            are_constant in any::<[bool; 2]>(),
            operator in prop::sample::select(&["==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"][..]),
        ) {
            let numbers = [0, 1].map(|side| formats[side].decode(operands[side]));
            let values = [0, 1].map(|side| match are_constant[side] {
                true => Some(Value::Constant(numbers[side])),
                false => Value::of(formats[side], |index| Some(Word::InBank((2 * side + index) as u32))),
            });
            let ([Some(left), Some(right)], Ok(expected)) = (values, numbers[0].apply(operator, numbers[1])) else { return Ok(()) };
            if let Some(outcomes) = outcomes_of(operator) {
                for (outcomes, wanted) in [(outcomes, true), (!outcomes, false)] {
                    let filter = compare(left.clone(), outcomes, right.clone());
                    prop_assert!(filter.is_none_or(|filter| holds(&filter, operands) == (expected.is_true() == wanted)));
                }
            } else if let Some(Value::Integer(result)) = arithmetic(left, operator, right) {
                let format = Format::Integer { size: 4, is_signed: result.is_signed };
                prop_assert_eq!(format.decode(compute(&result.low, operands).into()), expected);
            }
        }
    }
}
