//! Rules to BPF: a short search decides the plain rules, and libseccomp's code decides the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek};

use aio_sys::{Context, Error, Result, fail};
use libc::{
    SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_DATA, SECCOMP_RET_ERRNO, SECCOMP_RET_LOG,
    SECCOMP_RET_TRACE,
};
use libseccomp::error::SeccompError;
use libseccomp::{ScmpAction, ScmpArch, ScmpArgCompare, ScmpFilterContext, ScmpSyscall};
use rustix::fs::{MemfdFlags, memfd_create};

use super::bpf::{self, Range};
use super::names::{self, Abi, Numbers};

pub const NO_SUCH_CALL: u32 = SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
/// libseccomp's time grows with the square of this, and no more would fit in a filter.
const MAX_LIBRARY_RULES: usize = 2048;

#[derive(Debug)]
pub struct Rules {
    /// A `SECCOMP_RET` value, like each rule's result.
    pub default: u32,
    pub other_abis: Vec<ScmpArch>,
    /// The result for any call of an ABI that is neither native nor in `other_abis`.
    pub unlisted_abi: u32,
    /// Calls with lower numbers never count as newer than the rules.
    pub first_new_number: u32,
    pub rules: Vec<Rule>,
}

#[derive(Debug)]
pub struct Rule {
    pub name: String,
    pub result: u32,
    pub conditions: Vec<ScmpArgCompare>,
}

impl Rules {
    /// Names in rules other than "allow" that are no system call on any architecture.
    pub fn unknown_denials(&self) -> impl Iterator<Item = &str> {
        let denials =
            self.rules.iter().filter(|rule| rule.result != SECCOMP_RET_ALLOW).map(|rule| &*rule.name);
        denials.filter(|name| ScmpSyscall::from_name(name).is_err() && names::number(name).is_none())
    }

    pub fn compile(&self) -> Result<Vec<u8>> {
        let abis = [ScmpArch::native()].into_iter().chain(self.other_abis.iter().copied()).map(Abi::new);
        let Some(abis) = abis.collect::<Option<Vec<_>>>() else {
            fail!("this architecture has no seccomp support")
        };
        let mut tables: BTreeMap<u32, BTreeMap<u32, Option<u32>>> = BTreeMap::new();
        if ScmpArch::native() == ScmpArch::X8664 {
            // x32 has x86-64's architecture value. A tracer skips a call by changing its number to -1.
            let x32 = [(names::X32_BIT, Some(self.unlisted_abi)), (u32::MAX, Some(self.default))];
            tables.extend((!self.other_abis.contains(&ScmpArch::X32)).then(|| (abis[0].audit, x32.into())));
        }
        let mut for_library = BTreeSet::new();
        for abi in &abis {
            let numbers: Vec<_> = self.rules.iter().map(|rule| abi.numbers(&rule.name)).collect();
            let results = self.results(&numbers);
            let undecided = |number: Option<u32>| number.is_some_and(|n| results.get(&n) == Some(&None));
            for (index, call) in numbers.iter().enumerate() {
                // A multiplexer's own rule overrides those of its calls, which could else clash there.
                let multiplexes = matches!(&*self.rules[index].name, "socketcall" | "ipc");
                if undecided(call.direct) || undecided(call.multiplexer) || multiplexes {
                    for_library.insert(index);
                }
            }
            tables.entry(abi.audit).or_default().extend(self.ranges(abi, &numbers, &results));
        }
        let merged = |(audit, table): (u32, BTreeMap<_, _>)| {
            let mut ranges: Vec<Range> = table.into_iter().collect();
            ranges.dedup_by_key(|(_, result)| *result);
            (audit, ranges)
        };
        let mut tables: Vec<_> = tables.into_iter().map(merged).collect();
        tables.sort_by_key(|(audit, _)| *audit != abis[0].audit);
        let mut program = bpf::dispatch(&tables, self.unlisted_abi);
        if tables.iter().flat_map(|(_, ranges)| ranges).any(|(_, result)| result.is_none()) {
            if for_library.len() > MAX_LIBRARY_RULES {
                fail!("more than {MAX_LIBRARY_RULES} rules depend on a call's arguments");
            }
            program.extend(self.through_library(for_library.iter().map(|index| &self.rules[*index]))?);
        }
        bpf::check_length(&program)?;
        Ok(program)
    }

    /// For each number that rules affect: its result, if that does not depend on its arguments.
    ///
    /// As in libseccomp, a rule that repeats the default does not count, and a first rule without
    /// conditions overrides all later ones.
    fn results(&self, numbers: &[Numbers]) -> BTreeMap<u32, Option<u32>> {
        let mut results = BTreeMap::new();
        let rules = self.rules.iter().zip(numbers).filter(|(rule, _)| rule.result != self.default);
        for (rule, call) in rules.clone() {
            if let Some(number) = call.direct {
                results.entry(number).or_insert(rule.conditions.is_empty().then_some(rule.result));
            }
        }
        for number in rules.filter_map(|(_, call)| call.multiplexer) {
            results.entry(number).or_default();
        }
        results
    }

    /// `results`, with the gaps between them filled.
    fn ranges(&self, abi: &Abi, numbers: &[Numbers], results: &BTreeMap<u32, Option<u32>>) -> Vec<Range> {
        let private = abi.private_numbers();
        let newest = numbers.iter().filter_map(|call| call.direct).filter(|n| !private.contains(n)).max();
        let first_new = newest.map_or(0, |newest| newest + 1).max(abi.base + self.first_new_number);
        let permits = matches!(
            self.default & SECCOMP_RET_ACTION_FULL,
            SECCOMP_RET_ALLOW | SECCOMP_RET_LOG | SECCOMP_RET_TRACE
        );
        // A call that is newer than the profile gets ENOSYS, which makes programs fall back to an older one.
        let unruled = |number| match !permits && number >= first_new && !private.contains(&number) {
            true => NO_SUCH_CALL,
            false => self.default,
        };
        let edges = results.keys().flat_map(|number| [*number, number + 1]);
        let edges = edges.chain([abi.base, first_new, private.start, private.end]);
        edges.map(|number| (number, results.get(&number).copied().unwrap_or(Some(unruled(number))))).collect()
    }

    fn through_library<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> Result<Vec<u8>> {
        let failed = |error: SeccompError| Error::new(format!("libseccomp failed: {error}"));
        let mut context = ScmpFilterContext::new(library_action(self.default)).map_err(failed)?;
        context.set_act_badarch(library_action(self.unlisted_abi)).map_err(failed)?;
        for abi in &self.other_abis {
            context.add_arch(*abi).map_err(failed)?;
        }
        let mut has_anchor = false;
        for rule in rules.filter(|rule| rule.result != self.default) {
            has_anchor |= rule.name == ANCHOR;
            let Ok(call) = ScmpSyscall::from_name(&rule.name) else {
                fail!("{} is newer than libseccomp, so its rules cannot have conditions", rule.name)
            };
            if let Err(error) =
                context.add_rule_conditional(library_action(rule.result), call, &rule.conditions)
            {
                fail!("the rules for {} contradict each other or are invalid: {error}", rule.name);
            }
        }
        let anchor = ScmpSyscall::from_name(ANCHOR).map_err(failed)?;
        if !has_anchor {
            // The search decides this call, so the rule is never reached.
            let unlike_default =
                if self.default == SECCOMP_RET_ALLOW { ScmpAction::Trap } else { ScmpAction::Allow };
            context.add_rule(unlike_default, anchor).map_err(failed)?;
        }
        context.set_syscall_priority(anchor, u8::MAX).map_err(failed)?;
        let mut file =
            File::from(memfd_create("filter", MemfdFlags::CLOEXEC).context(|| "cannot make a memfd")?);
        context.export_bpf(&file).map_err(failed)?;
        let mut program = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut program)).context(|| "cannot read the filter")?;
        bpf::map_results(&mut program, |result| match result & !SECCOMP_RET_DATA | result & NOTIFY_MARK {
            marked if marked == SECCOMP_RET_TRACE | NOTIFY_MARK => {
                libc::SECCOMP_RET_USER_NOTIF | result & 0xfff
            }
            _ => result,
        });
        Ok(program)
    }
}

/// libseccomp 2.5 loads the call's number only along with an ABI's first rule. If that is for a call which
/// the ABI lacks, no rule of the ABI ever matches. So a call that every ABI has is put first.
const ANCHOR: &str = "getpid";

/// libseccomp's notify action carries no errno, so it travels as a trace action with this bit.
const NOTIFY_MARK: u32 = 0x8000;

fn library_action(result: u32) -> ScmpAction {
    let data = result & SECCOMP_RET_DATA;
    match result & SECCOMP_RET_ACTION_FULL {
        SECCOMP_RET_ALLOW => ScmpAction::Allow,
        SECCOMP_RET_LOG => ScmpAction::Log,
        SECCOMP_RET_ERRNO => ScmpAction::Errno(data as i32),
        SECCOMP_RET_TRACE => ScmpAction::Trace(data as u16),
        libc::SECCOMP_RET_USER_NOTIF => ScmpAction::Trace((data | NOTIFY_MARK) as u16),
        libc::SECCOMP_RET_TRAP => ScmpAction::Trap,
        libc::SECCOMP_RET_KILL_THREAD => ScmpAction::KillThread,
        _ => ScmpAction::KillProcess,
    }
}
