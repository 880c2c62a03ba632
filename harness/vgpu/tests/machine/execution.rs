//! Kernels compute what they should, and the same for the same seed.

use cudarc::driver::{LaunchConfig, PushKernelArg};
use kernelproof_vgpu::{self as vgpu, FindingKind, Settings};

use crate::support::*;

const FIBONACCI: &str = ".func (.param .b32 out) fib(.param .b32 n) { .reg .b32 v, x, y; .reg .pred small;
    .param .b32 arg, result; ld.param.u32 v, [n]; setp.lt.u32 small, v, 2; @small bra DONE;
    sub.u32 x, v, 1; st.param.u32 [arg], x; call (result), fib, (arg); ld.param.u32 x, [result];
    sub.u32 y, v, 2; st.param.u32 [arg], y; call (result), fib, (arg); ld.param.u32 y, [result];
    add.u32 v, x, y; DONE: st.param.u32 [out], v; ret; }
    .func (.param .b32 out) twice(.param .b32 n) { .reg .b32 v; ld.param.u32 v, [n]; add.u32 v, v, v; st.param.u32 [out], v; }
    .global .u64 table[2] = {fib, twice};";

#[test]
fn calls_may_be_recursive_indirect_and_divergent() {
    let body =
        ".param .b32 x, y; and.b32 r0, t, 1; mov.u64 d0, table; mad.wide.u32 d0, r0, 8, d0; ld.global.u64 d1, [d0];
        st.param.u32 [x], t; shape: .callprototype (.param .b32 _) _ (.param .b32 _); call (y), d1, (x), shape;
        ld.param.u32 r0, [y]; st.global.u32 [bi], r0;";
    assert_eq!(Gpu::new().output(FIBONACCI, body, (1, 13)), [0, 2, 1, 6, 3, 10, 8, 14, 21, 18, 55, 22, 144]);
}

#[test]
fn endless_recursion_overflows_the_stack() {
    let findings = Gpu::new().run(&module(".func f() { call f; }", "call f;"), (1, 1), false).findings;
    assert_one(&findings, FindingKind::Trap, "stack overflow");
}

#[test]
fn one_generic_access_may_span_all_spaces() {
    let body = ".local .b32 l; cvta.local.u64 d0, l; cvt.u64.u32 d1, si; cvta.shared.u64 d1, d1; rem.u32 r0, t, 3;
        setp.eq.u32 p0, r0, 1; selp.b64 d0, d1, d0, p0; setp.eq.u32 p0, r0, 2; selp.b64 d0, ai, d0, p0;
        st.u32 [d0], t; ld.u32 r1, [d0]; isspacep.shared p1, d0; @p1 add.u32 r1, r1, 100; st.global.u32 [bi], r1;";
    let expected: Vec<u32> = (0..40).map(|t| if t % 3 == 1 { t + 100 } else { t }).collect();
    assert_eq!(Gpu::new().output("", body, (1, 40)), expected);
}

#[test]
fn narrow_loads_extend_by_sign_and_switches_choose() {
    let body = "st.shared.u8 [si], 0xfe; cases: .branchtargets SIGNED, UNSIGNED; brx.idx t, cases;
        SIGNED: ld.shared.s8 r0, [si]; bra END; UNSIGNED: ld.shared.u8 r0, [si]; END: st.global.u32 [bi], r0;";
    assert_eq!(Gpu::new().output("", body, (1, 2)), [0xffff_fffe, 0xfe]);
}

#[test]
fn variables_start_with_their_initial_values() {
    // ptxas does not pad the short inner list.
    let declarations = ".global .u32 grid[2][3] = {{1, 2}, {4, 5, 6}}; .const .u64 second = generic(grid)+4;";
    let body = "ld.const.u64 d0, [second]; mad.wide.u32 d0, t, 4, d0; ld.u32 r0, [d0]; st.global.u32 [bi], r0;";
    assert_eq!(Gpu::new().output(declarations, body, (1, 5)), [2, 4, 5, 6, 0]);
}

#[test]
fn a_table_passed_by_value_is_indexed_at_run_time() {
    #[repr(C)]
    struct Table([u32; 1000]);
    // SAFETY: it is plain data.
    unsafe impl cudarc::driver::DeviceRepr for Table {}
    let gpu = Gpu::new();
    let kernel = gpu.load(
        ".version 8.0 .target sm_80 .address_size 64 .entry k(.param .align 4 .b8 table[4000], .param .u64 out) {
        .reg .b64 d<2>; .reg .b32 t, v; mov.u32 t, %tid.x; mov.b64 d0, table; mad.wide.u32 d0, t, 1332, d0;
        ld.param.u32 v, [d0]; ld.param.u64 d1, [out]; mad.wide.u32 d1, t, 4, d1; st.global.u32 [d1], v; }",
    );
    let (table, out) = (Table(std::array::from_fn(|index| 2 * index as u32)), Words::zeros("out", 4));
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (4, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: these are the kernel's parameters.
    unsafe { gpu.stream.launch_builder(&kernel).arg(&table).arg(&out.0).launch(config) }.unwrap();
    assert_eq!(out.read(4), [0, 666, 1332, 1998]);
}

#[test]
fn matrices_are_loaded_and_stored_by_rows() {
    let gpu = Gpu::new();
    // Element (row, column) of the matrix is 8 * row + column.
    let fill = "mad.lo.u32 r0, t, 0x20002, 0x10000; st.shared.u32 [si], r0; mov.u32 r1, s; mad.lo.u32 r1, t, 16, r1;";
    let load = |how| format!("ldmatrix.sync.aligned.m8n8.x1{how}.shared.b16 {{r2}}, [r1];");
    let run = |middle: &str| gpu.output("", &format!("{fill} {middle} st.global.u32 [bi], r2;"), (1, 32));
    let plain: Vec<u32> = (0..32).map(|t| (2 * t) | ((2 * t + 1) << 16)).collect();
    let transposed: Vec<u32> = (0..32).map(|t| (16 * (t % 4) + t / 4) * 0x10001 + 0x80000).collect();
    assert_eq!((run(&load("")), run(&load(".trans"))), (plain, transposed.clone()));
    assert_eq!(run("stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [r1], {r0}; ld.shared.u32 r2, [si];"), transposed);
}

#[test]
fn a_short_asynchronous_copy_is_filled_with_zeros() {
    let body = "st.global.u32 [ai], 0x04030201; cp.async.ca.shared.global [si], [ai], 4, t; cp.async.wait_all;
        ld.shared.u32 r0, [si]; st.global.u32 [bi], r0;";
    assert_eq!(Gpu::new().output("", body, (1, 5)), [0, 1, 0x0201, 0x03_0201, 0x0403_0201]);
}

#[test]
fn a_cooperative_grid_can_meet() {
    let gpu = Gpu::new();
    let kernel = gpu.kernel(
        "st.global.u32 [ai], g; bar.sync 0; @!first bra MET; mov.u32 r0, %envreg2; mov.u32 r1, %envreg1;
        mov.b64 d0, {r0, r1}; red.release.gpu.add.u32 [d0+4], 1;
        WAIT: ld.acquire.gpu.u32 r0, [d0+4]; setp.lt.u32 p0, r0, 32; @p0 bra WAIT;
        MET: bar.sync 0; xor.b32 r0, g, 2047; mad.wide.u32 d0, r0, 4, a; ld.global.u32 r0, [d0]; st.global.u32 [bi], r0;",
    );
    let (a, b) = (Words::zeros("a", 2048), Words::zeros("b", 2048));
    let config = LaunchConfig { grid_dim: (32, 1, 1), block_dim: (64, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: these are the kernel's parameters.
    unsafe { gpu.stream.launch_builder(&kernel).arg(&a.0).arg(&b.0).arg(&0_u32).launch_cooperative(config) }.unwrap();
    assert_eq!((vgpu::take_findings(), b.read(2048)), (vec![], (0..2048).rev().collect()));
}

#[test]
fn the_seed_decides_the_schedule() {
    let gpu = Gpu::new();
    let tickets = |seed| {
        reset(Settings { seed, ..Settings::default() });
        gpu.output("", "atom.global.add.u32 r0, [a], 1; st.global.u32 [bi], r0;", (4, 128))
    };
    assert_eq!(tickets(1), tickets(1));
    assert_ne!(tickets(1), tickets(2));
}

/// Kernels that can be spread over cores, and ones that only look so until a late block races, faults or is too long.
#[test]
fn the_result_is_the_same_on_any_number_of_cores() {
    let gpu = Gpu::new();
    let work = "ld.global.u32 r0, [ai]; mad.lo.u32 r0, r0, r0, r5; st.global.u32 [ai], r0; setp.eq.u32 p0, g, 250000;";
    for (late, findings) in [
        ("", 0),
        ("st.shared.u32 [si], t; @p0 ld.shared.u32 r1, [s];", 1),
        ("@p0 ld.global.u32 r1, [a+400000]; @p0 st.global.u32 [bi], r1;", 1),
        ("@first st.global.u32 [b], 1;", 0),
        ("@p0 st.global.u32 [b+-4], 1;", 1),
        // Atomics whose results are unused are deferred. A sum of floats shows their order.
        ("cvt.rn.f32.u32 r1, r0; red.global.add.f32 [b], r1; atom.global.exch.b32 r2, [b+4], g;", 0),
        // Integer operands are combined beforehand, but never across another operation or type.
        (
            "and.b32 r1, r0, 255; mad.wide.u32 d0, r1, 4, b; red.global.add.u32 [d0], g; red.global.add.u32 [d0+4], t;",
            0,
        ),
        ("red.global.add.u32 [b], g; red.global.xor.b32 [b], t;", 0),
        ("mul.wide.u32 d0, g, 99999; red.global.add.u64 [b], d0; red.global.add.u32 [b], -7;", 0),
        ("mul.lo.u32 r1, g, 99999; red.global.min.s32 [b], r1; @p0 red.global.min.u32 [b], 0xF0000000;", 0),
        ("red.global.inc.u32 [b], 1000;", 0),
        ("red.global.add.u32 [b], t; @p0 st.global.u32 [b+8], 7;", 0),
        ("red.global.add.u32 [bi], 5; ld.global.u32 r1, [bi]; st.global.u32 [ai], r1;", 0),
        ("red.global.add.u32 [b], t; @p0 ld.global.u32 r1, [b]; @p0 st.global.u32 [bi], r1;", 1),
        ("@p0 red.global.add.u32 [a+4000], 1;", 1),
        ("AGAIN: add.u32 r1, r1, 1; @p0 bra AGAIN;", 1),
    ] {
        let ptx = module("", &format!("{work} {late}"));
        let [one, two, five] = [1, 2, 5].map(|threads| {
            reset(Settings { seed: 3, max_instructions: 400_000, ..Settings::default() });
            vgpu::take_coverage();
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let Ran { findings, a, b } = pool.install(|| {
                gpu.context.bind_to_thread().unwrap();
                gpu.run(&ptx, (1024, 256), false)
            });
            (findings, vgpu::stats(), vgpu::take_coverage(), a, b)
        });
        assert_eq!(one.0.len(), findings, "{late}: {:?}", one.0);
        assert!(one == two && one == five, "{late}");
    }
}

#[test]
fn coverage_counts_lines_and_branches_through_inlining() {
    let gpu = Gpu::new();
    let body = ".loc 1 10 1\n @bug bra RARE;\n .loc 1 11 1\n .loc 2 3 1, function_name f, inlined_at 1 11 1
        st.global.u32 [bi+4], 1; ret;\n .loc 1 13 1\n RARE: ret;";
    let ptx = module(".file 1 \"k.cu\" .file 2 \"inner.h\"", body);
    let ptx = ptx.replace(".shared", ".loc 1 9 1\n.shared").replace("ld.param.u64 a", ".loc 1 9 1\nld.param.u64 a");
    let (kernel, out) = (gpu.load(&ptx), Words::zeros("out", 65));
    vgpu::take_coverage();
    let before = vgpu::edges_reached();
    let run = |threads, bug| {
        launch(&gpu.stream, &kernel, (1, threads), [0, out.0], bug).map(|()| vgpu::edges_reached() - before)
    };

    assert_eq!((run(64, false), run(1, false)), (Ok(1), Ok(1)));
    let expected = "SF:inner.h\nBRF:0\nBRH:0\nDA:3,3\nLF:1\nLH:1\nend_of_record\nSF:k.cu\nBRDA:10,0,0,0\nBRDA:10,0,1,3\n\
        BRF:2\nBRH:1\nDA:9,3\nDA:10,3\nDA:11,3\nDA:13,0\nLF:4\nLH:3\nend_of_record\n";
    assert_eq!(vgpu::take_coverage().lcov(), expected);
    assert_eq!(run(1, true), Ok(2));

    run(65, false).unwrap();
    let site = vgpu::take_findings().remove(0).site.unwrap();
    assert_eq!(site.stack.iter().map(ToString::to_string).collect::<Vec<_>>(), ["inner.h:3", "k.cu:11"]);
}

#[test]
fn each_block_has_zeroed_reserved_shared_memory() {
    let body = "mov.u32 r0, %reserved_smem_offset_1; atom.shared.add.u32 r1, [r0+16], 1; st.global.u32 [bi], r1;";
    assert_eq!(Gpu::new().output("", body, (2, 2)), [0, 1, 0, 1]);
}

#[test]
fn printf_reads_its_arguments_from_device_memory() {
    // The format is "%.0s", which prints nothing of its string.
    let declarations = ".global .b8 format[5] = {37, 46, 48, 115};
        .extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 arguments);";
    let body = ".local .b64 list; .param .b64 x, y; .param .b32 count; selp.b64 d0, 4, 0, bug; add.s64 d0, d0, a;
        st.local.b64 [list], d0; cvta.local.u64 d0, list; st.param.b64 [y], d0; mov.u64 d1, format; st.param.b64 [x], d1;
        call (count), vprintf, (x, y); // here
        ld.param.b32 r0, [count]; st.global.u32 [bi], r0;";
    twins_with(declarations, (1, 1), FindingKind::OutOfBounds, "past the end of `a`", body);
    assert_eq!(Gpu::new().output(declarations, body, (1, 1)), [1]);
}
