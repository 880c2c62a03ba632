//! Relocatable device code, libraries and managed variables.

use std::ffi::{CStr, c_char};

use kernelproof_vgpu::{self as vgpu, FindingKind};

use crate::{
    exports::{Runtime, assert_holds, get, ok, status, upload},
    support::assert_one,
};

const NULL: u64 = 0;

/// Both modules have an `own`, a `helper`, a `choice` and a file 1. It stores `own + 1 + choice + table` at an index.
const CALLER: &CStr = cr#".version 8.0 .target sm_80 .address_size 64 .file 1 "caller.cu"
    .extern .func store(.reg .b64 to, .reg .b32 value);
    .extern .const .u32 table[];
    .weak .global .u32 choice = 7;
    .global .u32 own = 1000;
    .func (.reg .b32 y) helper(.reg .b32 x) { add.u32 y, x, 1; }
    .visible .entry k(.param .u64 p) { .reg .b64 a; .reg .b32 r, s; .loc 1 10 0
        ld.param.u64 a, [p]; ld.global.u32 r, [own]; call (r), helper, (r);
        ld.global.u32 s, [choice]; add.u32 r, r, s; ld.const.u32 s, [table+4]; add.u32 r, r, s; call store, (a, r); }"#;

/// It stores `value + 2 * own`, through a pointer to its own `helper`.
const CALLEE: &CStr = cr#".version 8.0 .target sm_75 .address_size 64 .file 1 "callee.cu"
    .visible .const .u32 table[2] = {0, 20};
    .visible .global .u32 choice = 300;
    .global .u32 own = 20000;
    .func (.reg .b32 y) helper(.reg .b32 x) { add.u32 y, x, x; }
    .global .u64 pointer = helper;
    .visible .func store(.reg .b64 to, .reg .b32 value) { .reg .b64 f; .reg .b32 r; .loc 1 20 0
        form: .callprototype (.reg .b32 _) _ (.reg .b32 _);
        ld.global.u32 r, [own]; ld.global.u64 f, [pointer]; call (r), f, (r), form;
        add.u32 r, r, value; st.global.u32 [to], r; }"#;

const LINKED_RESULT: u32 = 1000 + 1 + 300 + 20 + 2 * 20000;

fn launch(function: usize, argument: u64, shared: u32) -> i32 {
    status!(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, shared, NULL, &[&argument], NULL))
}

fn link(modules: &[&CStr], log: &mut [u8; 99]) -> Result<usize, i32> {
    let (mut state, mut image, mut values) = (0_usize, 0_usize, [log.as_mut_ptr() as usize, log.len()]);
    ok!(cuLinkCreate_v2(2, &[5, 6], &mut values, &raw mut state));
    for module in modules {
        ok!(cuLinkAddData_v2(state, 1, module.as_ptr(), module.count_bytes() + 1, NULL, 0, NULL, NULL));
    }
    let linked = match status!(cuLinkComplete(state, &raw mut image, NULL)) {
        0 => Ok(get!(usize, cuModuleLoadData(image))),
        error => Err(error),
    };
    ok!(cuLinkDestroy(state));
    linked
}

#[test]
fn linked_modules_share_their_visible_names_and_keep_their_own() {
    let (_gpu, out, mut log) = (Runtime::new(), upload(&[0]), [1; 99]);
    let kernel = |module| get!(usize, cuModuleGetFunction(module, c"k".as_ptr()));
    for order in [[CALLER, CALLEE], [CALLEE, CALLER]] {
        let function = kernel(link(&order, &mut log).unwrap());
        assert_eq!((launch(function, out, 0), log[0]), (0, 0));
        assert_holds(out, [LINKED_RESULT]);

        launch(function, out + 4, 0);
        let findings = vgpu::take_findings();
        assert_one(&findings, FindingKind::OutOfBounds, "just past the end");
        let lines = findings[0].site.iter().flat_map(|site| &site.stack).map(|at| format!("{}:{}", at.file, at.line));
        assert_eq!(Vec::from_iter(lines), ["callee.cu:20", "caller.cu:10"]);
        vgpu::recover();
    }
    assert_ne!(launch(kernel(link(&[CALLER], &mut log).unwrap()), out, 0), 0);
    assert_one(&vgpu::take_findings(), FindingKind::Unsupported, "a call to `store`");
    assert!(link(&[CALLEE, CALLEE], &mut log).is_err());
    assert!(CStr::from_bytes_until_nul(&log).unwrap().to_string_lossy().ends_with("`store` is defined twice"));
    assert_eq!(vgpu::take_findings().len(), 1);
}

/// It adds its parameter to both variables.
const COUNTERS: &CStr = c".version 8.0 .target sm_80 .address_size 64
    .visible .global .attribute(.managed) .u64 managed = 5;
    .visible .global .u64 plain = 50;
    .visible .entry count(.param .u64 p) { .reg .b64 n;
        ld.param.u64 n, [p]; red.global.add.u64 [managed], n; red.global.add.u64 [plain], n; }";

#[test]
fn a_library_has_a_module_on_each_device_but_one_set_of_managed_variables() {
    let _gpu = Runtime::new();
    let library = get!(usize, cuLibraryLoadData(COUNTERS.as_ptr(), NULL, NULL, 0, NULL, NULL, 0));
    let kernel = get!(usize, cuLibraryGetKernel(library, c"count".as_ptr()));
    assert_eq!(status!(cuLibraryGetKernel(&mut 0_usize, library, c"plain".as_ptr())), 500);
    assert_eq!(get!([usize; 2], cuLibraryEnumerateKernels(2, library)), [kernel, 0]);
    let managed = get!(u64, cuLibraryGetManaged(NULL, library, c"managed".as_ptr()));
    assert_eq!(status!(cuLibraryGetManaged(NULL, NULL, library, c"plain".as_ptr())), 500);
    assert_eq!(status!(cudaFree(managed)), 1);
    assert_one(&vgpu::take_findings(), FindingKind::OutOfBounds, "of `managed`, which this call cannot free");

    // Only device 1 opts in to more shared memory.
    ok!(cuKernelSetAttribute(8, 60_000, kernel, 1));
    assert_ne!(launch(kernel, 0, 60_000), 0);
    assert_one(&vgpu::take_findings(), FindingKind::Launch, "60000 bytes of dynamic shared memory");
    for (device, amount, shared) in [(0, 1, 0), (1, 2, 60_000)] {
        ok!(cudaSetDevice(device));
        assert_eq!(launch(kernel, amount, shared), 0);
        assert_holds(get!(u64, cuLibraryGetGlobal(NULL, library, c"plain".as_ptr())), [50 + amount]);
    }
    let function = get!(usize, cuKernelGetFunction(kernel));
    assert_eq!(get!(usize, cuFuncGetModule(function)), get!(usize, cuLibraryGetModule(library)));
    let name = get!(usize, cuFuncGetName(function)) as *const c_char;
    // SAFETY: the library is still loaded, and the copies above have waited for both kernels.
    assert_eq!(unsafe { (*(managed as *const u64), CStr::from_ptr(name)) }, (8, c"count"));
    ok!(cuLibraryUnload(library));
    assert_eq!((launch(kernel, 0, 0), vgpu::take_findings()), (400, vec![]));
}

/// What nvcc's generated code does for `-rdc=true`. The linked image is machine code alone, for another GPU.
#[test]
fn the_runtime_links_the_parts_of_a_registered_image() {
    let (_gpu, out, mut pointer) = (Runtime::new(), upload(&[0]), 0_u64);
    let (linked, parts) = (include_bytes!("images/cuda12.9-sm_80.cubin"), [CALLER, CALLEE, COUNTERS].map(CStr::as_ptr));
    let parts = [parts[0], parts[1], parts[2], std::ptr::null()];
    let wrapper = &[2 << 32 | 0x4662_43B1, linked.as_ptr() as u64, parts.as_ptr() as u64];
    let [k, count] = [&raw const parts[0], &raw const parts[1]];
    status!(__cudaRegisterFunction(wrapper, k, NULL, c"k".as_ptr()));
    status!(__cudaRegisterFunction(wrapper, count, NULL, c"count".as_ptr()));
    status!(__cudaRegisterManagedVar(wrapper, &raw mut pointer, NULL, c"managed".as_ptr()));

    // A `dim3` of ones is passed as two registers.
    let ones = 1_u64 << 32 | 1;
    ok!(cudaLaunchKernel(k, ones, 1, ones, 1, &[&out], 0_u64, NULL));
    assert_holds(out, [LINKED_RESULT]);
    assert_eq!(launch(get!(usize, cudaGetKernel(count)), 2, 0), 0);
    assert_eq!(status!(__cudaInitModule(wrapper)) as u8, 1);
    assert_holds(get!(u64, cudaGetSymbolAddress(pointer)), [7_u64]);
    status!(__cudaUnregisterFatBinary(wrapper));
    assert_eq!(
        (status!(cudaLaunchKernel(k, ones, 1, ones, 1, &[&out], 0_u64, NULL)), vgpu::take_findings()),
        (98, vec![])
    );
}
