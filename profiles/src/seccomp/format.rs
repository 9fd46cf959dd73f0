//! Docker's seccomp profile format, and the rules that it comes to on one machine.

use aio_sys::{Error, Result, fail};
use libseccomp::{ScmpArch, ScmpArgCompare};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::compile::{NO_SUCH_CALL, Rule, Rules};
use super::names;
use super::words::{Action, Flag, List, Operator};

/// Real profiles have a few alternatives per rule.
const MAX_ALTERNATIVES: usize = 256;

/// What a profile's `includes` and `excludes` are tested against.
pub struct Machine {
    /// Names such as `CAP_SYS_ADMIN`.
    pub capabilities: Vec<String>,
    pub kernel: (u32, u32),
}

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

impl Profile {
    /// The `SECCOMP_FILTER_FLAG` bits to install the filter with.
    pub fn flags(&self) -> u32 {
        Flag::bits(self.flags.as_deref().unwrap_or_default(), false)
    }

    pub fn resolve(&self, machine: &Machine) -> Result<Rules> {
        let mut rules = Vec::new();
        for (index, entry) in self.syscalls.iter().flatten().enumerate() {
            let resolved = entry.resolve(machine);
            rules.extend(resolved.map_err(|error| Error::new(format!("syscalls[{index}]: {error}")))?);
        }
        let default = self.default_action.result(self.default_errno_ret)?;
        Ok(Rules {
            default,
            other_abis: self.other_abis(),
            unlisted_abi: NO_SUCH_CALL,
            first_new_number: names::FIRST_SHARED_NUMBER,
            rules,
        })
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
        let comparisons =
            arguments.iter().map(|a| Ok((a.index, a.op.compare(a.index, a.value, a.value_two)?)));
        let comparisons = comparisons.collect::<Result<Vec<_>>>()?;
        let mut alternatives = vec![Vec::new()];
        for index in 0..6 {
            let choices: Vec<_> = comparisons
                .iter()
                .filter(|(of, _)| *of == index)
                .map(|(_, comparison)| *comparison)
                .collect();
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

/// That of the running kernel.
pub fn running_kernel() -> (u32, u32) {
    kernel_version(&rustix::system::uname().release().to_string_lossy()).unwrap_or_default()
}

/// The first two numbers of a kernel's release.
pub fn kernel_version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}
