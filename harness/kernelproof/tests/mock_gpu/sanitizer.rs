//! A compute-sanitizer that prints the virtual GPU's findings in the forms of `tests/recorded/sanitizer.txt`.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, process};

use kernelproof_vgpu::{self as vgpu, FindingKind};

use crate::driver;

/// Takes the real one's arguments, of which the second is the tool and the last the program.
pub const SCRIPT: &str = "#!/bin/sh\nfor program; do :; done\nMOCK_TOOL=$2 exec \"$program\"\n";

/// Makes the tool go wrong: `silent N` or `dies N`, from its launch N on. With `misreads:PLACES`, racecheck
/// reports a race between each `A+B` of a list with commas, after every launch whose blocks have 64 threads.
pub const TROUBLE: &str = "MOCK_TROUBLE";

type Launch = extern "C" fn(usize, u32, u32, u32, u32, u32, u32, u32, usize, usize, usize) -> c_int;

static LAUNCH: OnceLock<usize> = OnceLock::new();

/// Does nothing unless [`SCRIPT`] started this process.
pub fn attach() {
    if env::var_os("MOCK_TOOL").is_some() {
        println!("========= COMPUTE-SANITIZER");
        vgpu::configure(vgpu::Settings { max_instructions: u64::MAX, ..Default::default() });
        let watched: Launch = {
            extern "C" fn watched(
                function: usize,
                gx: u32,
                gy: u32,
                gz: u32,
                bx: u32,
                by: u32,
                bz: u32,
                shared: u32,
                stream: usize,
                params: usize,
                extra: usize,
            ) -> c_int {
                // SAFETY: it is the entry point that this one replaced.
                let launch: Launch = unsafe { std::mem::transmute(LAUNCH.wait().to_owned()) };
                let status = launch(function, gx, gy, gz, bx, by, bz, shared, stream, params, extra);
                if bx == 64
                    && let Some(places) = env::var(TROUBLE).unwrap_or_default().strip_prefix("misreads:")
                    && env::var("MOCK_TOOL").unwrap() == "racecheck"
                {
                    for (write, read) in places.split(',').filter_map(|pair| pair.split_once('+')) {
                        println!("========= Error: Race reported between Write access at f()+0x50 in {write}");
                        println!("=========     and Read access at f()+0x60 in {read} [4 hazards]");
                    }
                }
                report();
                status
            }
            watched
        };
        LAUNCH.set(driver::replace("cuLaunchKernel", watched as _)).unwrap();
    }
}

/// As under `--destroy-on-device-error kernel`, the driver's calls succeed whatever is found.
fn report() {
    static LAUNCHES: AtomicUsize = AtomicUsize::new(0);
    let (launch, findings) = (LAUNCHES.fetch_add(1, Ordering::Relaxed), vgpu::take_findings());
    if !findings.is_empty() {
        vgpu::recover();
    }
    let trouble = env::var(TROUBLE).unwrap_or_default();
    match trouble.split_once(' ').filter(|(_, from)| from.parse().is_ok_and(|from: usize| launch >= from)) {
        Some(("dies", _)) => process::exit(1),
        Some(_) => return,
        None => {}
    }
    for finding in findings {
        let head = match (env::var("MOCK_TOOL").unwrap().as_str(), finding.kind) {
            ("memcheck", FindingKind::OutOfBounds) => "Invalid __global__ read of size 4 bytes",
            ("initcheck", FindingKind::Uninitialized) => "Uninitialized __global__ memory read of size 4 bytes",
            ("synccheck", FindingKind::Sync) => "Barrier error detected. Invalid arguments.",
            ("racecheck", FindingKind::Race) => "Error: Race reported between Write access",
            _ => continue,
        };
        println!("========= {head}");
        finding.site.iter().flat_map(|site| &site.stack).for_each(|line| println!("=========     at f+0x50 in {line}"));
    }
}
