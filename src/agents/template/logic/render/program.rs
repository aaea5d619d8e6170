//! Compiles a template so that each filter, test and comparison goes through `strict` first.
//!
//! The engine has no hook for its operators, and lends out none of its filters. So each such
//! instruction is replaced by a jump to a few new ones at the end, which then jump back.

use std::collections::BTreeMap;

use minijinja::machinery::{
    CodeGenerator, Instruction, Instructions, eval, make_string_output, parse,
};
use minijinja::{AutoEscape, Environment, Error, State, Value};

use super::strict;

/// Which parts of a template run.
#[derive(Clone, Copy, PartialEq)]
pub enum Branches {
    AsWritten,
    /// Every `if` holds and every selection keeps its whole list, so that a trial sees more.
    Forced,
}

/// No template can spell these names after a `|`.
const FILTER: &str = "(filter)";
const KEEP_ALL: &str = "(keep)";
const TEST: &str = "(test)";
const OPERANDS: &str = "(operands)";
/// Tells the engine to look a filter up by its name each time.
const UNCACHED: u8 = !0;

pub fn add_to(engine: &mut Environment) {
    engine.add_filter(FILTER, |state: &mut State, all: Value, name: &str| {
        strict::filter(state, name, &arguments(&all)?)
    });
    engine.add_filter(KEEP_ALL, |state: &mut State, all: Value, name: &str| {
        strict::filter(state, name, &arguments(&all)?).and(all.get_item_by_index(0))
    });
    engine.add_filter(TEST, |state: &mut State, all: Value, name: &str| {
        strict::test(state, name, &arguments(&all)?)
    });
    engine.add_filter(OPERANDS, |state: &State, both: Value, name: &str| {
        strict::check_operands(state, name, &arguments(&both)?)?;
        // Unpacking leaves the first item on top of the stack.
        both.reverse()
    });
}

fn arguments(list: &Value) -> Result<Vec<Value>, Error> {
    Ok(list.try_iter()?.collect())
}

pub fn run(
    engine: &Environment,
    source: &str,
    context: Value,
    branches: Branches,
) -> Result<String, Error> {
    let mut generator = CodeGenerator::new("", source);
    generator.compile_stmt(&parse(source, "", engine.syntax().clone())?);
    let (mut code, _) = generator.finish();
    insert_checks(&mut code, branches);
    // Any escaping makes the engine track which text has been quoted already.
    let (mut text, escape) = (String::new(), AutoEscape::Custom("guarded".into()));
    eval(engine, &code, context, &BTreeMap::new(), &mut make_string_output(&mut text), escape)?;
    Ok(text)
}

fn insert_checks(code: &mut Instructions, branches: Branches) {
    let end = code.add(Instruction::Jump(u32::MAX));
    for place in 0..end {
        let Some(steps) = code.get(place).and_then(|it| replacement(it, branches)) else {
            continue;
        };
        let (span, line) = (code.get_span(place), code.get_line(place).unwrap_or_default());
        let steps = steps.into_iter().chain([Instruction::Jump(place + 1)]);
        let places = Vec::from_iter(steps.map(|step| match span {
            Some(span) => code.add_with_span(step, span),
            None => code.add_with_line(step, line.try_into().unwrap_or(u16::MAX)),
        }));
        if let Some(original) = code.get_mut(place) {
            *original = Instruction::Jump(places[0]);
        }
    }
}

fn replacement<'a>(original: &Instruction<'a>, branches: Branches) -> Option<Vec<Instruction<'a>>> {
    use Instruction::*;
    let call = |hook, name: &str, count: Option<u16>| {
        let list = BuildList(count.map(usize::from));
        vec![list, LoadConst(name.into()), ApplyFilter(hook, Some(2), UNCACHED)]
    };
    let operator = |name| {
        call(OPERANDS, name, Some(2)).into_iter().chain([UnpackList(2), original.clone()]).collect()
    };
    let is_forced = branches == Branches::Forced;
    Some(match *original {
        JumpIfFalse(_) if is_forced => vec![DiscardTop],
        ApplyFilter(name @ ("select" | "reject" | "selectattr" | "rejectattr"), count, _)
            if is_forced =>
        {
            call(KEEP_ALL, name, count)
        }
        ApplyFilter(name, count, _) => call(FILTER, name, count),
        PerformTest(name, count, _) => call(TEST, name, count),
        Eq | Ne => operator("=="),
        In => operator("in"),
        Lt | Lte | Gt | Gte => operator("<"),
        // This is a link of `a < b < c`. The engine does not export the type of its operator.
        CompareAndPreserve(link) => match format!("{link:?}").as_str() {
            "Eq" | "Ne" => operator("=="),
            "In" | "NotIn" => operator("in"),
            _ => operator("<"),
        },
        Mul => operator("*"),
        StringConcat => operator("~"),
        _ => return None,
    })
}
