//! The WASI calls: wasmtime's own, but for those in which it is stricter than a command line can be.
//!
//! It takes only UTF-8 for arguments and variables, and only statuses below 126.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use wasmtime::{Caller, Extern, Linker, Result, bail};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::p1::{self, WasiP1Ctx};

use crate::memory::Budget;

const WASI: &str = "wasi_snapshot_preview1";
const SUCCESS: i32 = 0;

pub struct Host {
    pub wasi: WasiP1Ctx,
    pub budget: Budget,
}

pub fn link(linker: &mut Linker<Host>, arguments: Vec<OsString>, variables: Vec<OsString>) -> Result<()> {
    p1::add_to_linker_async(linker, |host| &mut host.wasi)?;
    linker.allow_shadowing(true);
    linker.func_wrap(WASI, "proc_exit", |status: i32| -> Result<()> { Err(I32Exit(status).into()) })?;
    link_list(linker, "args", arguments)?;
    link_list(linker, "environ", variables)
}

fn link_list(linker: &mut Linker<Host>, name: &str, list: Vec<OsString>) -> Result<()> {
    let (count, bytes) = (list.len() as u32, list.iter().map(|text| text.len() as u32 + 1).sum::<u32>());
    let sizes = move |mut caller: Caller<'_, Host>, count_at: u32, bytes_at: u32| -> Result<i32> {
        write(&mut caller, count_at as usize, &count.to_le_bytes())?;
        write(&mut caller, bytes_at as usize, &bytes.to_le_bytes()).map(|()| SUCCESS)
    };
    let get = move |mut caller: Caller<'_, Host>, pointers_at: u32, texts_at: u32| -> Result<i32> {
        let (mut pointers, mut texts) = (Vec::new(), Vec::new());
        for text in &list {
            pointers.extend(texts_at.wrapping_add(texts.len() as u32).to_le_bytes());
            texts.extend(text.as_bytes().iter().chain(&[0]));
        }
        write(&mut caller, texts_at as usize, &texts)?;
        write(&mut caller, pointers_at as usize, &pointers).map(|()| SUCCESS)
    };
    linker.func_wrap(WASI, &format!("{name}_sizes_get"), sizes)?;
    linker.func_wrap(WASI, &format!("{name}_get"), get).map(drop)
}

fn write(caller: &mut Caller<'_, Host>, at: usize, bytes: &[u8]) -> Result<()> {
    let Some(Extern::Memory(memory)) = caller.get_export("memory") else { bail!("it exports no memory") };
    Ok(memory.write(caller, at, bytes)?)
}
