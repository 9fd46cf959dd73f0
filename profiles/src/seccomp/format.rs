//! Docker's seccomp profile format, and the rules that it comes to on one machine.

use aio_sys::{Error, Result, fail};
use libseccomp::{ScmpArch, ScmpArgCompare, ScmpCompareOp};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::compile::{Rule, Rules};
use super::names;

/// Real profiles have a few alternatives per rule.
const MAX_ALTERNATIVES: usize = 256;

/// What a profile's `includes` and `excludes` are tested against.
pub struct Machine {
    /// Names such as `CAP_SYS_ADMIN`.
    pub capabilities: Vec<String>,
    pub kernel: (u32, u32),
}

/// Go writes an empty list as `null`.
type List<T> = Option<Vec<T>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Profile {
    default_action: Action,
    default_errno_ret: Option<u16>,
    /// Podman's profile gives each errno's name beside its number.
    #[serde(rename = "defaultErrno")]
    _default_errno: Option<IgnoredAny>,
    architectures: List<String>,
    arch_map: List<ArchFamily>,
    flags: List<Flag>,
    syscalls: List<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ArchFamily {
    architecture: String,
    sub_architectures: List<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    name: Option<String>,
    names: List<String>,
    action: Action,
    errno_ret: Option<u16>,
    #[serde(rename = "errno")]
    _errno: Option<IgnoredAny>,
    args: List<Argument>,
    includes: Option<Condition>,
    excludes: Option<Condition>,
    #[serde(rename = "comment")]
    _comment: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Condition {
    caps: List<String>,
    arches: List<String>,
    min_kernel: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Argument {
    index: u32,
    value: u64,
    #[serde(default)]
    value_two: u64,
    op: Operator,
}

#[derive(Clone, Copy, Deserialize)]
enum Action {
    #[serde(rename = "SCMP_ACT_KILL", alias = "SCMP_ACT_KILL_THREAD")]
    KillThread,
    #[serde(rename = "SCMP_ACT_KILL_PROCESS")]
    KillProcess,
    #[serde(rename = "SCMP_ACT_TRAP")]
    Trap,
    #[serde(rename = "SCMP_ACT_ERRNO")]
    Errno,
    #[serde(rename = "SCMP_ACT_NOTIFY")]
    Notify,
    #[serde(rename = "SCMP_ACT_TRACE")]
    Trace,
    #[serde(rename = "SCMP_ACT_LOG")]
    Log,
    #[serde(rename = "SCMP_ACT_ALLOW")]
    Allow,
}

#[derive(Clone, Copy, Deserialize)]
enum Operator {
    #[serde(rename = "SCMP_CMP_NE")]
    NotEqual,
    #[serde(rename = "SCMP_CMP_LT")]
    Less,
    #[serde(rename = "SCMP_CMP_LE")]
    LessOrEqual,
    #[serde(rename = "SCMP_CMP_EQ")]
    Equal,
    #[serde(rename = "SCMP_CMP_GE")]
    GreaterOrEqual,
    #[serde(rename = "SCMP_CMP_GT")]
    Greater,
    #[serde(rename = "SCMP_CMP_MASKED_EQ")]
    MaskedEqual,
}

#[derive(Clone, Copy, Deserialize)]
enum Flag {
    /// A filter is installed while there is one thread, so this has nothing to do.
    #[serde(rename = "SECCOMP_FILTER_FLAG_TSYNC")]
    AllThreads = 0,
    #[serde(rename = "SECCOMP_FILTER_FLAG_LOG")]
    Log = 2,
    #[serde(rename = "SECCOMP_FILTER_FLAG_SPEC_ALLOW")]
    AllowSpeculation = 4,
}

impl Profile {
    /// The `SECCOMP_FILTER_FLAG` bits to install the filter with.
    pub fn flags(&self) -> u32 {
        self.flags.iter().flatten().fold(0, |bits, flag| bits | *flag as u32)
    }

    pub fn resolve(&self, machine: &Machine) -> Result<Rules> {
        let mut rules = Vec::new();
        for (index, entry) in self.syscalls.iter().flatten().enumerate() {
            let resolved = entry.resolve(machine);
            rules.extend(resolved.map_err(|error| Error::new(format!("syscalls[{index}]: {error}")))?);
        }
        let default = self.default_action.result(self.default_errno_ret)?;
        Ok(Rules { default, other_abis: self.other_abis(), rules })
    }

    fn other_abis(&self) -> Vec<ScmpArch> {
        let is = |name: &String, arch: ScmpArch| name.parse().is_ok_and(|parsed: ScmpArch| parsed == arch);
        let family =
            self.arch_map.iter().flatten().filter(|family| is(&family.architecture, ScmpArch::native()));
        let listed: Vec<&String> = family
            .flat_map(|family| &family.sub_architectures)
            .chain(&self.architectures)
            .flatten()
            .collect();
        let mut abis = names::compatible_abis();
        abis.retain(|abi| listed.iter().any(|name| is(name, *abi)));
        abis
    }
}

impl Entry {
    fn resolve(&self, machine: &Machine) -> Result<Vec<Rule>> {
        let tests =
            |condition: &Option<Condition>| condition.as_ref().map_or(Ok(Vec::new()), |c| c.test(machine));
        if tests(&self.includes)?.contains(&false) || tests(&self.excludes)?.contains(&true) {
            return Ok(Vec::new());
        }
        let (result, alternatives) = (self.action.result(self.errno_ret)?, self.alternatives()?);
        let names = self.name.iter().chain(self.names.iter().flatten());
        let rule = |name: &String, conditions: &Vec<_>| Rule {
            name: name.clone(),
            result,
            conditions: conditions.clone(),
        };
        Ok(names.flat_map(|name| alternatives.iter().map(|conditions| rule(name, conditions))).collect())
    }

    /// Conditions on different arguments must all hold. Those on one argument are alternatives.
    fn alternatives(&self) -> Result<Vec<Vec<ScmpArgCompare>>> {
        let arguments = self.args.as_deref().unwrap_or_default();
        if let Some(Argument { index, .. }) = arguments.iter().find(|argument| argument.index > 5) {
            fail!("argument index {index} is not between 0 and 5");
        }
        let mut alternatives = vec![Vec::new()];
        for index in 0..6 {
            let choices: Vec<_> =
                arguments.iter().filter(|a| a.index == index).map(Argument::compare).collect();
            if alternatives.len() * choices.len() > MAX_ALTERNATIVES {
                fail!("its conditions come to more than {MAX_ALTERNATIVES} alternatives");
            }
            if !choices.is_empty() {
                let with_each =
                    |all: &Vec<_>| choices.iter().map(|one| [&all[..], &[*one]].concat()).collect::<Vec<_>>();
                alternatives = alternatives.iter().flat_map(with_each).collect();
            }
        }
        Ok(alternatives)
    }
}

impl Condition {
    /// One answer for each capability, for the list of architectures, and for the kernel's version.
    fn test(&self, machine: &Machine) -> Result<Vec<bool>> {
        let mut answers: Vec<bool> =
            self.caps.iter().flatten().map(|cap| machine.capabilities.contains(cap)).collect();
        if let Some(arches) = self.arches.as_ref().filter(|arches| !arches.is_empty()) {
            answers.push(
                names::native_abi().is_some_and(|(native, _)| arches.iter().any(|arch| arch == native)),
            );
        }
        if let Some(text) = &self.min_kernel {
            let Some(version) = kernel_version(text) else {
                fail!("minKernel {text:?} is not a version such as 4.8")
            };
            answers.push(machine.kernel >= version);
        }
        Ok(answers)
    }
}

/// The first two numbers of a kernel's release.
pub fn kernel_version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

impl Argument {
    fn compare(&self) -> ScmpArgCompare {
        let (operator, datum) = match self.op {
            Operator::NotEqual => (ScmpCompareOp::NotEqual, self.value),
            Operator::Less => (ScmpCompareOp::Less, self.value),
            Operator::LessOrEqual => (ScmpCompareOp::LessOrEqual, self.value),
            Operator::Equal => (ScmpCompareOp::Equal, self.value),
            Operator::GreaterOrEqual => (ScmpCompareOp::GreaterEqual, self.value),
            Operator::Greater => (ScmpCompareOp::Greater, self.value),
            Operator::MaskedEqual => (ScmpCompareOp::MaskedEqual(self.value), self.value_two),
        };
        ScmpArgCompare::new(self.index, operator, datum)
    }
}

impl Action {
    /// The value that a filter returns for this action.
    fn result(self, errno: Option<u16>) -> Result<u32> {
        let errno = errno.map_or(libc::EPERM as u32, u32::from);
        if errno > 4094 {
            fail!("errno {errno} is above 4094");
        }
        Ok(match self {
            Self::KillThread => libc::SECCOMP_RET_KILL_THREAD,
            Self::KillProcess => libc::SECCOMP_RET_KILL_PROCESS,
            Self::Trap => libc::SECCOMP_RET_TRAP,
            Self::Errno => libc::SECCOMP_RET_ERRNO | errno,
            Self::Notify => libc::SECCOMP_RET_USER_NOTIF | errno,
            Self::Trace => libc::SECCOMP_RET_TRACE | errno,
            Self::Log => libc::SECCOMP_RET_LOG,
            Self::Allow => libc::SECCOMP_RET_ALLOW,
        })
    }
}
