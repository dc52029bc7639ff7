//! Plain data from a pickle.
//!
//! The library splits the bytes into opcodes. Only those that build numbers, strings, lists,
//! tuples and dicts are followed, so a pickle that names code is refused where it does so.

use std::cell::Cell;

use repugnant_pickle::ops::PickleOp;
use repugnant_pickle::parsers::parse_op;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};

use super::{PICKLE_OPCODES, Unread};
use crate::words;

/// A pickle can refer to one value many times. Reading may visit this many values for each byte.
const VISITS_PER_BYTE: usize = 16;
/// This many bytes of a string count as one visit.
const STRING_BYTES_PER_VISIT: usize = 32;

#[derive(Clone, Copy)]
enum Value<'a> {
    None,
    Bool(bool),
    Int(i64),
    Str(&'a str),
    /// A list or a tuple, as an index into the containers.
    List(usize),
    /// Its container has keys and values in turn.
    Dict(usize),
    /// A float or bytes. No field that we read holds one.
    Other,
}

/// The data of a pickle. Containers are kept in one table, so no nesting is too deep to drop.
pub(super) struct Pickle<'a> {
    containers: Vec<Vec<Value<'a>>>,
    root: Value<'a>,
    visits_left: Cell<usize>,
}

impl<'a> Pickle<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Unread> {
        let mut machine = Machine::default();
        let mut rest = bytes;
        for _ in 0..PICKLE_OPCODES {
            let offset = bytes.len() - rest.len();
            let damaged = || Unread::damaged(format!("at byte {}", words::thousands(offset)));
            let (after, op) = parse_op::<()>(rest).map_err(|_| damaged())?;
            rest = after;
            if names_code(&op) {
                return Err(Unread::NamesCode);
            }
            if matches!(op, PickleOp::STOP) {
                let root = machine.stack.pop().ok_or_else(damaged)?;
                let visits_left = Cell::new(bytes.len() * VISITS_PER_BYTE);
                return Ok(Self { containers: machine.containers, root, visits_left });
            }
            machine.follow(op).ok_or_else(damaged)?;
        }
        Err(Unread::OverLimit(words::count(PICKLE_OPCODES, "pickle opcode")))
    }

    pub fn root(&self) -> Node<'_, 'a> {
        Node { pickle: self, value: self.root }
    }
}

fn names_code(op: &PickleOp<'_>) -> bool {
    use PickleOp::*;
    let imports = matches!(op, GLOBAL(..) | STACK_GLOBAL | INST(..) | EXT1(_) | EXT2(_) | EXT4(_));
    imports || matches!(op, REDUCE | BUILD | OBJ | NEWOBJ | NEWOBJ_EX | PERSID(_) | BINPERSID)
}

#[derive(Default)]
struct Machine<'a> {
    containers: Vec<Vec<Value<'a>>>,
    stack: Vec<Value<'a>>,
    /// Heights of the stack.
    marks: Vec<usize>,
    memo: Vec<Value<'a>>,
}

impl<'a> Machine<'a> {
    /// Gives nothing if `op` makes no sense here.
    #[inline]
    fn follow(&mut self, op: PickleOp<'a>) -> Option<()> {
        use PickleOp::*;
        let height = self.stack.len();
        let value = match op {
            PROTO(_) | FRAME(_) => return Some(()),
            MARK => {
                self.marks.push(height);
                return Some(());
            }
            BINPUT(index) => return self.remember(index.into()),
            LONG_BINPUT(index) => return self.remember(index as usize),
            MEMOIZE => return self.remember(self.memo.len()),
            APPEND => return self.fill(height.checked_sub(1)?),
            SETITEM => return self.fill(height.checked_sub(2)?),
            APPENDS | SETITEMS => {
                let mark = self.marks.pop()?;
                return self.fill(mark);
            }
            BINGET(index) => *self.memo.get(usize::from(index))?,
            LONG_BINGET(index) => *self.memo.get(index as usize)?,
            NONE => Value::None,
            NEWTRUE => Value::Bool(true),
            NEWFALSE => Value::Bool(false),
            BININT(number) => Value::Int(number.into()),
            BININT1(number) => Value::Int(number.into()),
            BININT2(number) => Value::Int(number.into()),
            LONG1(bytes) => integer(bytes),
            BINUNICODE(text) | SHORT_BINUNICODE(text) | BINUNICODE8(text) => Value::Str(text),
            BINFLOAT(_) | BINBYTES(_) | SHORT_BINBYTES(_) => Value::Other,
            EMPTY_DICT => Value::Dict(self.collect(height)?),
            EMPTY_LIST | EMPTY_TUPLE => Value::List(self.collect(height)?),
            TUPLE1 => Value::List(self.collect(height.checked_sub(1)?)?),
            TUPLE2 => Value::List(self.collect(height.checked_sub(2)?)?),
            TUPLE3 => Value::List(self.collect(height.checked_sub(3)?)?),
            TUPLE => {
                let mark = self.marks.pop()?;
                Value::List(self.collect(mark)?)
            }
            _ => return None,
        };
        self.stack.push(value);
        Some(())
    }

    /// Picklers number what they remember from 0, with no gaps.
    fn remember(&mut self, index: usize) -> Option<()> {
        let top = *self.stack.last()?;
        (index == self.memo.len()).then(|| self.memo.push(top))
    }

    /// Makes a container of the stack from `start` up.
    fn collect(&mut self, start: usize) -> Option<usize> {
        self.containers.push(self.stack.get(start..)?.to_vec());
        self.stack.truncate(start);
        Some(self.containers.len() - 1)
    }

    /// Moves the stack from `start` up into the container just below it.
    fn fill(&mut self, start: usize) -> Option<()> {
        let (Value::List(index) | Value::Dict(index)) = *self.stack.get(start.checked_sub(1)?)?
        else {
            return None;
        };
        self.containers[index].extend(self.stack.drain(start..));
        Some(())
    }
}

/// From little-endian two's complement.
fn integer(bytes: &[u8]) -> Value<'static> {
    let is_negative = bytes.last().is_some_and(|&byte| byte >= 0x80);
    let mut padded = [if is_negative { 0xFF } else { 0 }; 8];
    let Some(low) = padded.get_mut(..bytes.len()) else { return Value::Other };
    low.copy_from_slice(bytes);
    Value::Int(i64::from_le_bytes(padded))
}

/// One value of a pickle, for serde to read.
#[derive(Clone, Copy)]
pub(super) struct Node<'p, 'a> {
    pickle: &'p Pickle<'a>,
    value: Value<'a>,
}

impl Node<'_, '_> {
    #[inline]
    fn count_visit(self) -> Result<(), Unread> {
        let visits = match self.value {
            Value::Str(text) => 1 + text.len() / STRING_BYTES_PER_VISIT,
            _ => 1,
        };
        let over = || Unread::OverLimit(format!("{VISITS_PER_BYTE} values for each of its bytes"));
        let left = self.pickle.visits_left.get().checked_sub(visits).ok_or_else(over)?;
        self.pickle.visits_left.set(left);
        Ok(())
    }
}

impl<'a> Deserializer<'a> for Node<'_, 'a> {
    type Error = Unread;

    #[inline]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Unread> {
        self.count_visit()?;
        let node = |&value| Node { pickle: self.pickle, value };
        match self.value {
            Value::None | Value::Other => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(value),
            Value::Int(value) => visitor.visit_i64(value),
            Value::Str(text) => visitor.visit_borrowed_str(text),
            Value::List(index) => visitor
                .visit_seq(SeqDeserializer::new(self.pickle.containers[index].iter().map(node))),
            Value::Dict(index) => {
                let (pairs, _) = self.pickle.containers[index].as_chunks();
                let pairs = pairs.iter().map(|[key, value]| (node(key), node(value)));
                visitor.visit_map(MapDeserializer::new(pairs))
            }
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Unread> {
        match self.value {
            Value::None => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    /// What isn't wanted isn't entered, so a container that holds itself does no harm.
    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Unread> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier
    }
}

impl<'a> IntoDeserializer<'a, Unread> for Node<'_, 'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
