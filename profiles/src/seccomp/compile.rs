//! Rules to BPF: a short search decides the plain rules, and libseccomp's code decides the rest.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};

use aio_sys::{Context, Error, Result, fail};
use libc::{
    SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_DATA, SECCOMP_RET_ERRNO, SECCOMP_RET_LOG,
};
use libseccomp::error::SeccompError;
use libseccomp::{ScmpAction, ScmpArch, ScmpArgCompare, ScmpFilterContext, ScmpSyscall};
use rustix::fs::{MemfdFlags, memfd_create};

use super::bpf::{self, Range};
use super::names;

const NO_SUCH_CALL: u32 = SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
/// Shared numbers stay below this. Above it are x32's and Arm's private calls.
const END_OF_SHARED_NUMBERS: u32 = 512;
const X32_BIT: u32 = aio_sys::seccomp::X32_BIT as u32;

#[derive(Debug)]
pub struct Rules {
    /// A `SECCOMP_RET` value, like each rule's result.
    pub default: u32,
    pub other_abis: Vec<ScmpArch>,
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
        let Some((_, arch)) = names::native_abi() else { fail!("this architecture has no seccomp support") };
        let plain = self.plain_results()?;
        let newest =
            plain.keys().copied().filter(|number| *number < END_OF_SHARED_NUMBERS).max().unwrap_or(0);
        let denies_by_default = !matches!(self.default, SECCOMP_RET_ALLOW | SECCOMP_RET_LOG);
        // A call that is newer than the profile gets ENOSYS, which makes programs fall back to an older one.
        let too_new = |number| denies_by_default && number > newest && number >= names::FIRST_SHARED_NUMBER;
        let result = |number| plain.get(&number).copied().unwrap_or(too_new(number).then_some(NO_SUCH_CALL));
        let mut native: Vec<Range> =
            (0..END_OF_SHARED_NUMBERS).map(|number| (number, result(number))).collect();
        native.push((END_OF_SHARED_NUMBERS, None));
        native.dedup_by_key(|(_, result)| *result);

        // On other ABIs only libseccomp decides, and it would let through a call that it cannot name.
        let unnamed = |base| {
            [(base + names::first_beyond_library(), Some(NO_SUCH_CALL)), (base + END_OF_SHARED_NUMBERS, None)]
        };
        let mut foreign = vec![(0, None)];
        if !self.other_abis.is_empty() {
            foreign.extend(unnamed(0));
            native.extend(unnamed(X32_BIT));
        }

        let undecided = |rule: &&Rule| {
            let number = names::number(&rule.name).filter(|number| *number < END_OF_SHARED_NUMBERS);
            !self.other_abis.is_empty() || number.and_then(result).is_none()
        };
        let mut program = bpf::dispatch(arch, &native, &foreign);
        program.extend(self.through_library(self.rules.iter().filter(undecided))?);
        Ok(program)
    }

    /// For rules without conditions that leave every other call, of any ABI, to the default.
    #[allow(dead_code, reason = "only built-in filters are of this kind")]
    pub fn compile_plain(&self) -> Result<Vec<u8>> {
        let Some((_, arch)) = names::native_abi() else { fail!("this architecture has no seccomp support") };
        let plain = self.plain_results()?;
        let result = |number| Some(plain.get(&number).copied().flatten().unwrap_or(self.default));
        let mut native: Vec<Range> =
            (0..=END_OF_SHARED_NUMBERS).map(|number| (number, result(number))).collect();
        native.dedup_by_key(|(_, result)| *result);
        Ok(bpf::dispatch(arch, &native, &[(0, Some(self.default))]))
    }

    /// For each native call that has rules: its result, if that does not depend on its arguments.
    fn plain_results(&self) -> Result<BTreeMap<u32, Option<u32>>> {
        let mut results = BTreeMap::new();
        for rule in &self.rules {
            let Some(number) = names::number(&rule.name) else { continue };
            let plain = rule.conditions.is_empty().then_some(rule.result);
            let result = results.entry(number).or_insert(plain);
            if *result != plain {
                *result = None;
            }
            if result.is_none() && ScmpSyscall::from_name(&rule.name).is_err() {
                fail!(
                    "{} is newer than libseccomp, so it can only have one rule, without conditions",
                    rule.name
                );
            }
        }
        Ok(results)
    }

    fn through_library<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> Result<Vec<u8>> {
        let failed = |error: SeccompError| Error::new(format!("libseccomp failed: {error}"));
        let mut context = ScmpFilterContext::new(library_action(self.default)).map_err(failed)?;
        context.set_act_badarch(library_action(NO_SUCH_CALL)).map_err(failed)?;
        for abi in &self.other_abis {
            context.add_arch(*abi).map_err(failed)?;
        }
        for rule in rules.filter(|rule| rule.result != self.default) {
            let Ok(call) = ScmpSyscall::from_name(&rule.name) else { continue };
            if let Err(error) =
                context.add_rule_conditional(library_action(rule.result), call, &rule.conditions)
            {
                fail!("the rules for {} contradict each other or are invalid: {error}", rule.name);
            }
        }
        let mut file =
            File::from(memfd_create("filter", MemfdFlags::CLOEXEC).context(|| "cannot make a memfd")?);
        context.export_bpf(&file).map_err(failed)?;
        let mut program = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut program)).context(|| "cannot read the filter")?;
        bpf::map_results(&mut program, |result| match result & !SECCOMP_RET_DATA | result & NOTIFY_MARK {
            marked if marked == libc::SECCOMP_RET_TRACE | NOTIFY_MARK => {
                libc::SECCOMP_RET_USER_NOTIF | result & 0xfff
            }
            _ => result,
        });
        Ok(program)
    }
}

/// libseccomp's notify action carries no errno, so it travels as a trace action with this bit.
const NOTIFY_MARK: u32 = 0x8000;

fn library_action(result: u32) -> ScmpAction {
    let data = result & SECCOMP_RET_DATA;
    match result & SECCOMP_RET_ACTION_FULL {
        SECCOMP_RET_ALLOW => ScmpAction::Allow,
        SECCOMP_RET_LOG => ScmpAction::Log,
        SECCOMP_RET_ERRNO => ScmpAction::Errno(data as i32),
        libc::SECCOMP_RET_TRACE => ScmpAction::Trace(data as u16),
        libc::SECCOMP_RET_USER_NOTIF => ScmpAction::Trace((data | NOTIFY_MARK) as u16),
        libc::SECCOMP_RET_TRAP => ScmpAction::Trap,
        libc::SECCOMP_RET_KILL_THREAD => ScmpAction::KillThread,
        _ => ScmpAction::KillProcess,
    }
}
