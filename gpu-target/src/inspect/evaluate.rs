//! Evaluating an [`Expression`] in one lane.

use std::rc::Rc;

use cuda_code::cubin::arguments;
use cuda_code::names;
use gimli::constants::*;

use super::arrays::Array;
use super::frames::{CallFrame, frame_code, innermost_depth};
use super::value_reader::ValueReader;
use super::values::{Type, Value};
use crate::error::{Error, Result};
use crate::expression::number::{Format, Number};
use crate::expression::syntax::{Expression, Node};
use crate::expression::type_names::{Base, TypeName};
use crate::modules::code::Code;
use crate::modules::image::Image;
use crate::state::lane::{Handles, Lane};
use crate::state::machine::Machine;
use crate::view::shadow::recipes::Recipe;
use crate::view::window::{Address, LINE, frame};

/// The result of a condition in one lane.
pub(crate) struct Truth {
    pub holds: bool,
    /// Another lane of the same warp might get another result.
    pub depends_on_lane: bool,
}

/// The frames whose locals an expression can name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    AllFrames,
    /// This is what a client's condition sees.
    Innermost,
}

pub(crate) fn test_in_lane(machine: &mut Machine, lane: Lane, condition: &Expression, scope: Scope) -> Result<Truth> {
    let mut evaluator = Evaluator { scope, ..Evaluator::new(machine, lane) };
    let holds = evaluator.number(&condition.root)?.is_true();
    Ok(Truth { holds, depends_on_lane: evaluator.values.depends_on_lane() })
}

/// Returns the expression's value as text.
pub(crate) fn evaluate_in_lane(machine: &mut Machine, lane: Lane, expression: &Expression) -> Result<String> {
    let mut evaluator = Evaluator::new(machine, lane);
    let value = evaluator.value(&expression.root)?;
    evaluator.values.style = expression.style;
    evaluator.values.describe(&value, 0)
}

/// Finds the array of numbers that the expression names.
pub(crate) fn locate_array(machine: &mut Machine, lane: Lane, expression: &Expression) -> Result<Array> {
    let not_numbers = || {
        Error::Request(format!("`{expression}` is not an array of numbers; name one as in *(float *) pointer@COUNT"))
    };
    let Value::Stored(mut kind, address) = Evaluator::new(machine, lane).value(&expression.root)? else {
        return Err(not_numbers());
    };
    let mut shape = Vec::new();
    while let Type::Array(element, count) = kind {
        shape.push(count);
        kind = *element;
    }
    match kind {
        Type::Scalar(format) if !shape.is_empty() => Array::new(lane, address, format, shape),
        _ => Err(not_numbers()),
    }
}

/// The kernel, and each of its parameters as the launch gave it.
pub(super) fn launch_arguments(machine: &mut Machine, lane: Lane) -> Result<(Code, Vec<Value>)> {
    Evaluator::new(machine, lane).launch_arguments()
}

struct Evaluator<'a> {
    values: ValueReader<'a>,
    scope: Scope,
}

impl<'a> Evaluator<'a> {
    fn new(machine: &'a mut Machine, lane: Lane) -> Self {
        Self { values: ValueReader::new(machine, lane), scope: Scope::AllFrames }
    }

    fn number(&mut self, node: &Node) -> Result<Number> {
        let value = self.value(node)?;
        self.values.as_number(&value)
    }

    fn value(&mut self, node: &Node) -> Result<Value> {
        let minus_one = Format::INT.decode(u64::MAX);
        Ok(Value::Number(match node {
            Node::Number(number) => *number,
            Node::Name(name) => return self.look_up(name).and_then(|value| self.values.follow_reference(value)),
            Node::Member(record, name) => {
                let record = self.value(record)?;
                return self
                    .values
                    .member(&record, name, 0)?
                    .ok_or_else(|| Error::Request(format!("there is no member `{name}`")));
            }
            Node::Cast(kind, inner) => return self.cast(kind, inner),
            Node::Call(function, inner) => call(function, self.number(inner)?)?,
            Node::Binary("@", sides) => return self.repeat(&sides[0], &sides[1]),
            Node::Unary("*", inner) => {
                let pointer = self.value(inner)?;
                let (target, address) =
                    self.values.as_pointer(&pointer)?.ok_or_else(|| Error::Request("that is not a pointer".into()))?;
                return Ok(Value::Stored(target, address));
            }
            Node::Unary("&", inner) => match self.value(inner)? {
                Value::Stored(kind, address) => return Ok(Value::Pointer(kind, address)),
                _ => return Err(Error::Request("that has no address".into())),
            },
            Node::Unary("!", inner) => Number::Truth(!self.number(inner)?.is_true()),
            Node::Unary("~", inner) => self.number(inner)?.apply("^", minus_one)?,
            Node::Unary("-", inner) => self.number(inner)?.apply("*", minus_one)?,
            Node::Unary(_, inner) => self.number(inner)?,
            Node::Binary("&&", sides) => {
                Number::Truth(self.number(&sides[0])?.is_true() && self.number(&sides[1])?.is_true())
            }
            Node::Binary("||", sides) => {
                Number::Truth(self.number(&sides[0])?.is_true() || self.number(&sides[1])?.is_true())
            }
            Node::Binary(operator, sides) => {
                let (left, right) = (self.value(&sides[0])?, self.value(&sides[1])?);
                return self.arithmetic(&left, operator, &right);
            }
        }))
    }

    fn cast(&mut self, name: &TypeName, inner: &Node) -> Result<Value> {
        let base = match &name.base {
            Base::Void => Type::Unknown,
            &Base::Scalar(format) => Type::Scalar(format),
            Base::Declared(name) => self.declared_type(name)?,
        };
        let number = self.number(inner)?;
        match (0..name.pointers).fold(base, |target, _| Type::Pointer(Box::new(target))) {
            Type::Scalar(format) => Ok(Value::Bits(format, format.encode(number)?)),
            Type::Pointer(target) => Ok(Value::Pointer(*target, number.whole()? as u64)),
            _ => Err(Error::Request("a cast must be to a number or a pointer".into())),
        }
    }

    fn declared_type(&mut self, name: &str) -> Result<Type> {
        let (innermost, _) = self.innermost()?;
        let image = frame_code(self.values.machine, innermost)?.image;
        match image.types_named(name)[..] {
            [] => Err(Error::Request(format!("there is no type `{name}` here"))),
            [kind] => Ok(Type::described_by(&image, kind, 0)),
            _ => Err(Error::Request(format!("several types are named `{name}`; cast to a built-in type instead"))),
        }
    }

    /// The array that starts with an object in memory.
    fn repeat(&mut self, first: &Node, count: &Node) -> Result<Value> {
        let Value::Stored(element, address) = self.value(first)? else {
            return Err(Error::Request("`@` must follow something in memory, as in *pointer@COUNT".into()));
        };
        let count = self.number(count)?.whole()?;
        let positive = u64::try_from(count).ok().filter(|&count| count > 0);
        let count =
            positive.ok_or_else(|| Error::Request(format!("the count after `@` is {count}, and must be positive")))?;
        Ok(Value::Stored(Type::Array(Box::new(element), count), address))
    }

    fn arithmetic(&mut self, left: &Value, operator: &str, right: &Value) -> Result<Value> {
        let size = |target: &Type| {
            let unknown = "the size of what it points to is unknown; cast it, as in ((float *) arg0)[1]";
            target.size().filter(|&size| size > 0).ok_or_else(|| Error::Request(unknown.into()))
        };
        Ok(match (self.values.as_pointer(left)?, operator, self.values.as_pointer(right)?) {
            (Some((target, address)), "-", Some((_, other))) => {
                let count = address.wrapping_sub(other) as i64 / size(&target)? as i64;
                Value::Number(Format::LONG.decode(count as u64))
            }
            (Some((target, address)), "+" | "-", None) => {
                let count = self.values.as_number(right)?.whole()? * if operator == "-" { -1 } else { 1 };
                let address = address.wrapping_add((count as u64).wrapping_mul(size(&target)?));
                Value::Pointer(target, address)
            }
            (None, "+", Some(_)) => self.arithmetic(right, operator, left)?,
            _ => Value::Number(self.values.as_number(left)?.apply(operator, self.values.as_number(right)?)?),
        })
    }

    /// The lane's innermost frame, and its depth.
    fn innermost(&mut self) -> Result<(CallFrame, usize)> {
        if self.values.lane.is_none() {
            return Err(Error::Request(
                "the focus is not on a GPU thread, so give an address instead of a name".into(),
            ));
        }
        let frame = CallFrame::innermost(
            &self.values.lane.warp_of_lane(self.values.machine, self.values.lane.view)?,
            self.values.lane.view.lane,
        );
        Ok((frame, innermost_depth(self.values.machine, self.values.lane.view, frame)?))
    }

    fn in_frame(&self, depth: usize, offset: u64) -> u64 {
        Address::Frame { view: self.values.lane.view, depth, offset }.encode()
    }

    /// A local of the innermost frame that has one of this name, or else a member of `this`, a built-in or a global.
    fn look_up(&mut self, name: &str) -> Result<Value> {
        let (innermost, depth) = self.innermost()?;
        let outermost = if self.scope == Scope::AllFrames { depth } else { 0 };
        let frames = (0..=outermost).filter_map(|level| {
            Some((frame_code(self.values.machine, CallFrame { level, ..innermost }).ok()?, depth - level))
        });
        let frames: Vec<(Code, usize)> = frames.collect();
        for (code, depth) in &frames {
            if let Some(entry) = code.image.local(name, code.offset) {
                return self.variable(code, entry, *depth, name);
            }
            if let Some(entry) = code.image.local("this", code.offset)
                && let Ok(Some((record, address))) =
                    self.variable(code, entry, *depth, name).and_then(|this| self.values.as_pointer(&this))
                && let Some(member) = self.values.member(&Value::Stored(record, address), name, 0)?
            {
                return Ok(member);
            }
        }
        if let Some((kind, offset)) = built_in(name) {
            return Ok(Value::Stored(kind, self.in_frame(depth, offset)));
        }
        if let Some((code, entry)) = frames.iter().find_map(|(code, _)| Some((code, code.image.global(name)?))) {
            return self.variable(code, entry, depth, name);
        }
        let argument = name
            .strip_prefix("arg")
            .and_then(|number| self.launch_arguments().ok()?.1.into_iter().nth(number.parse().ok()?));
        argument.ok_or_else(|| Error::Request(format!("there is no `{name}` here")))
    }

    fn variable(&mut self, code: &Code, entry: usize, depth: usize, name: &str) -> Result<Value> {
        let (image, kind): (&Rc<Image>, _) = (&code.image, Type::of(&code.image, entry, 0));
        let info = &image.cubin.debug_info;
        let mut recipes = image.shadow.recipes.get(&entry).into_iter().flatten();
        let recipe = recipes.find(|(range, _)| range.contains(&code.offset)).map(|found| found.1);
        let address = match recipe.or(info.number(entry, DW_AT_const_value).map(Recipe::Constant)) {
            Some(Recipe::Constant(bits)) => {
                return Ok(Value::Number(kind.format().unwrap_or(Format::INT).decode(bits)));
            }
            Some(Recipe::InFrame(offset)) => self.in_frame(depth, offset),
            Some(Recipe::ThroughFrame(offset, distance)) => {
                self.values.read(self.in_frame(depth, offset), 8)?.wrapping_add_signed(distance)
            }
            Some(Recipe::Through(address, distance)) => self.values.read(address, 8)?.wrapping_add_signed(distance),
            None => return Err(Error::unavailable(format!("`{name}`, which is optimised out here,"))),
        };
        Ok(Value::Stored(kind, address))
    }

    /// The kernel's first instruction, and its arguments with the types that its name and their sizes give.
    fn launch_arguments(&mut self) -> Result<(Code, Vec<Value>)> {
        let (id, (_, depth)) = (self.values.lane.warp, self.innermost()?);
        let entry = self.values.machine.grid(id)?.entry;
        let kernel = self.values.machine.code_at(id.at(entry)).ok_or_else(|| Error::unavailable("the kernel"))?;
        let function = kernel.function().ok_or_else(|| Error::unavailable("the kernel"))?;
        let (base, types) =
            (self.values.read(self.in_frame(depth, frame::PARAMETER_BASE), 8)?, names::parameter_types(&function.name));
        let values = arguments::of(function, &types)
            .map(|(parameter, kind)| Value::Stored(Type::of_argument(kind, parameter.size), base + parameter.offset));
        let values = values.collect();
        Ok((kernel, values))
    }
}

fn call(function: &str, argument: Number) -> Result<Number> {
    let real = argument.real();
    Ok(match (function, argument) {
        ("isnan", _) => Number::Truth(real.is_nan()),
        ("isinf", _) => Number::Truth(real.is_infinite()),
        ("isfinite", _) => Number::Truth(real.is_finite()),
        ("fabsf", _) | (_, Number::Single(_)) => Number::Single(real.abs() as f32),
        ("fabs", _) | (_, Number::Double(_)) => Number::Double(real.abs()),
        _ if real < 0.0 => Format::INT.decode(0).apply("-", argument)?,
        _ => argument,
    })
}

/// The type of a built-in variable or a register, and its offset in the frame's window.
fn built_in(name: &str) -> Option<(Type, u64)> {
    let unsigned = Type::Scalar(Format::UNSIGNED);
    match name {
        "warpSize" => Some((Type::Scalar(Format::INT), frame::WARP_SIZE)),
        "$shared_base" => Some((Type::Pointer(Box::new(Type::Unknown)), frame::SHARED_BASE)),
        "$shared_size" => Some((unsigned, frame::SHARED_SIZE)),
        _ => match name.strip_prefix('$') {
            Some(register) => Some((unsigned, frame::REGISTERS + LINE * frame::line_of_register(register)?)),
            None => Some((
                Type::Triple,
                frame::BUILT_INS + 12 * frame::TRIPLES.iter().position(|triple| *triple == name)? as u64,
            )),
        },
    }
}
