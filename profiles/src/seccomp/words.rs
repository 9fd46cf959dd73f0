//! The words that both profile formats take from libseccomp, and what they stand for.

use aio_sys::{Result, fail};
use libseccomp::{ScmpArgCompare, ScmpCompareOp};
use serde::{Deserialize, Serialize};

/// Go writes an empty list as `null`.
pub type List<T> = Option<Vec<T>>;

/// An enum that is written as one of these names, which `NAMES` lists.
macro_rules! words {
    ($kind:ident { $($variant:ident = $name:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
        pub enum $kind {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl $kind {
            pub const NAMES: &[&str] = &[$($name),*];
        }
    };
}

words!(Action {
    Allow = "SCMP_ACT_ALLOW",
    Errno = "SCMP_ACT_ERRNO",
    Kill = "SCMP_ACT_KILL",
    KillProcess = "SCMP_ACT_KILL_PROCESS",
    KillThread = "SCMP_ACT_KILL_THREAD",
    Log = "SCMP_ACT_LOG",
    Notify = "SCMP_ACT_NOTIFY",
    Trace = "SCMP_ACT_TRACE",
    Trap = "SCMP_ACT_TRAP",
});

words!(Operator {
    Equal = "SCMP_CMP_EQ",
    GreaterOrEqual = "SCMP_CMP_GE",
    Greater = "SCMP_CMP_GT",
    LessOrEqual = "SCMP_CMP_LE",
    Less = "SCMP_CMP_LT",
    MaskedEqual = "SCMP_CMP_MASKED_EQ",
    NotEqual = "SCMP_CMP_NE",
});

words!(Flag {
    AllThreads = "SECCOMP_FILTER_FLAG_TSYNC",
    AllowSpeculation = "SECCOMP_FILTER_FLAG_SPEC_ALLOW",
    Log = "SECCOMP_FILTER_FLAG_LOG",
    WaitKillable = "SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV",
});

words!(Architecture {
    X86 = "SCMP_ARCH_X86",
    X8664 = "SCMP_ARCH_X86_64",
    X32 = "SCMP_ARCH_X32",
    Arm = "SCMP_ARCH_ARM",
    Aarch64 = "SCMP_ARCH_AARCH64",
    Loongarch64 = "SCMP_ARCH_LOONGARCH64",
    M68k = "SCMP_ARCH_M68K",
    Mips = "SCMP_ARCH_MIPS",
    Mips64 = "SCMP_ARCH_MIPS64",
    Mips64n32 = "SCMP_ARCH_MIPS64N32",
    Mipsel = "SCMP_ARCH_MIPSEL",
    Mipsel64 = "SCMP_ARCH_MIPSEL64",
    Mipsel64n32 = "SCMP_ARCH_MIPSEL64N32",
    Parisc = "SCMP_ARCH_PARISC",
    Parisc64 = "SCMP_ARCH_PARISC64",
    Ppc = "SCMP_ARCH_PPC",
    Ppc64 = "SCMP_ARCH_PPC64",
    Ppc64le = "SCMP_ARCH_PPC64LE",
    Riscv64 = "SCMP_ARCH_RISCV64",
    S390 = "SCMP_ARCH_S390",
    S390x = "SCMP_ARCH_S390X",
    Sh = "SCMP_ARCH_SH",
    Sheb = "SCMP_ARCH_SHEB",
});

impl Action {
    /// The value that a filter returns for this action.
    pub fn result(self, errno: Option<u16>) -> Result<u32> {
        let errno = errno.map_or(libc::EPERM as u32, u32::from);
        if errno > 4094 {
            fail!("errno {errno} is above 4094");
        }
        Ok(match self {
            Self::Kill | Self::KillThread => libc::SECCOMP_RET_KILL_THREAD,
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

impl Operator {
    pub fn compare(self, index: u32, value: u64, value_two: u64) -> Result<ScmpArgCompare> {
        if index > 5 {
            fail!("argument index {index} is not between 0 and 5");
        }
        let (operator, datum) = match self {
            Self::NotEqual => (ScmpCompareOp::NotEqual, value),
            Self::Less => (ScmpCompareOp::Less, value),
            Self::LessOrEqual => (ScmpCompareOp::LessOrEqual, value),
            Self::Equal => (ScmpCompareOp::Equal, value),
            Self::GreaterOrEqual => (ScmpCompareOp::GreaterEqual, value),
            Self::Greater => (ScmpCompareOp::Greater, value),
            Self::MaskedEqual => (ScmpCompareOp::MaskedEqual(value), value_two),
        };
        Ok(ScmpArgCompare::new(index, operator, datum))
    }
}

impl Flag {
    /// The `SECCOMP_FILTER_FLAG` bits for a filter that has a listener, or has none.
    pub fn bits(flags: &[Self], listener: bool) -> u32 {
        let bit = |flag: &Self| match flag {
            Self::Log => libc::SECCOMP_FILTER_FLAG_LOG,
            Self::AllowSpeculation => libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW,
            Self::WaitKillable if listener => libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
            // A program starts with one thread, and the kernel refuses to wait where nothing listens.
            Self::AllThreads | Self::WaitKillable => 0,
        };
        flags.iter().fold(0, |bits, flag| bits | bit(flag) as u32)
    }
}

impl Architecture {
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}
