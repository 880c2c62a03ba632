//! The driver's linker, which links PTX, and the options that it shares with the loader.

use std::ffi::{CString, c_char};

use kernelproof_machine::FindingKind;

use super::{
    code,
    entry::{In, Out, exports},
    handle::Handle,
    objects::{ErrorLog, Link},
    state::Driver,
    status::{Outcome, Status},
};
use crate::{elf, image, target::Target};

impl ErrorLog {
    /// Reads some `CUjit_option`s, and answers those that are outputs: no time has passed, and the logs are empty. The
    /// other options tune machine code, and change nothing.
    pub(super) fn from_options(count: u32, options: In<u32>, mut values: Out<usize>) -> Outcome<ErrorLog> {
        const WALL_TIME: u32 = 2;
        const INFO_LOG: [u32; 2] = [3, 4];
        const ERROR_LOG: [u32; 2] = [5, 6];
        let (options, values) = (options.slice(count as usize)?, values.slice(count as usize)?);
        let position = |option: u32| options.iter().position(|&given| given == option);
        position(WALL_TIME).inspect(|&at| values[at] = 0);
        let [_, errors] = [INFO_LOG, ERROR_LOG].map(|options| {
            let [Some(buffer), Some(size)] = options.map(position) else { return ErrorLog::default() };
            let log = ErrorLog { address: values[buffer], capacity: std::mem::take(&mut values[size]) as u32 as usize };
            log.write("");
            log
        });
        Ok(errors)
    }

    fn write(self, text: &str) {
        if self.address != 0 && self.capacity != 0 {
            let bytes = Vec::from_iter(text.bytes().take(self.capacity - 1).chain([0]));
            // SAFETY: the caller of the driver promises a buffer of this capacity.
            unsafe { std::ptr::copy(bytes.as_ptr(), self.address as *mut u8, bytes.len()) };
        }
    }

    /// Writes why the driver has just refused the code.
    pub fn explain(self, driver: &Driver) {
        driver.refusals.unhandled().last().inspect(|refusal| self.write(&refusal.message));
    }
}

fn create(driver: &mut Driver, count: u32, options: In<u32>, values: Out<usize>, out: Out<Handle>) -> Outcome {
    let (device, handle) = (driver.context()?.device, driver.new_handle());
    let (arch, log) = (driver.devices[device].arch, ErrorLog::from_options(count, options, values)?);
    out.set(handle)?;
    driver.links.insert(handle, Link { arch, log, inputs: Vec::new(), output: CString::default() });
    Ok(())
}

fn link_of(driver: &mut Driver, handle: Handle) -> Outcome<&mut Link> {
    driver.links.get_mut(&handle).ok_or(Status::INVALID_HANDLE)
}

/// `kind` is a `CUjitInputType`.
fn add(driver: &mut Driver, handle: Handle, kind: u32, bytes: &[u8], name: &str) -> Outcome {
    let &mut Link { arch, log, .. } = link_of(driver, handle)?;
    let images = match kind {
        0..=2 => vec![bytes],
        3 => {
            let sections = elf::sections(bytes).or(Err(Status::INVALID_IMAGE))?;
            let fatbins = elf::named(&sections, "__nv_relfatbin").unwrap_or_default();
            image::split_fatbins(fatbins).or(Err(Status::INVALID_IMAGE))?
        }
        // Programs add NVIDIA's device runtime in case they need it. A kernel that does is unsupported by the call's name.
        4 if name.ends_with("libcudadevrt.a") => Vec::new(),
        4 | 5 => return Err(driver.unsupported(&format!("the linking of archives and of NVVM's code, such as {name}"))),
        _ => return Err(Status::INVALID_VALUE),
    };
    for image in images {
        let codes = image::contents(image).unwrap_or_default();
        let code = code::best_ptx(driver, arch, image, codes).inspect_err(|_| log.explain(driver))?;
        let code = code.ok_or_else(|| driver.unsupported(&code::no_ptx(name, arch)))?;
        link_of(driver, handle)?.inputs.push(code);
    }
    Ok(())
}

fn add_data(driver: &mut Driver, handle: Handle, kind: u32, data: In<u8>, bytes: usize, name: In<c_char>) -> Outcome {
    let name = name.string().ok().filter(|name| !name.is_empty()).unwrap_or(c"an input of the linker");
    add(driver, handle, kind, data.slice(bytes)?, &name.to_string_lossy())
}

fn complete(driver: &mut Driver, handle: Handle, out: Out<*const c_char>, bytes: Out<usize>) -> Outcome {
    let link = link_of(driver, handle)?;
    let (text, log) = (code::link(link.inputs.clone()).ok_or(Status::INVALID_VALUE)?.0, link.log);
    if let Err(error) = kernelproof_ptx::parse(&text) {
        let message = format!("the PTX cannot be linked: {error}");
        log.write(&message);
        return Err(driver.refuse(Status::INVALID_PTX, FindingKind::Unsupported, message));
    }
    link.output = CString::new(text).or(Err(Status::INVALID_PTX))?;
    out.offer(link.output.as_ptr()).and(bytes.offer(link.output.as_bytes_with_nul().len()))
}

pub(super) fn exports() -> Vec<Target> {
    exports! {
        cuLinkCreate | cuLinkCreate_v2 => create,
        cuLinkAddData | cuLinkAddData_v2 => add_data,
        cuLinkAddFile | cuLinkAddFile_v2 => |d: &mut Driver, handle, kind, path| {
            code::read_file(path).and_then(|(bytes, name)| add(d, handle, kind, &bytes, &name))
        },
        cuLinkComplete => complete,
        cuLinkDestroy => |d: &mut Driver, handle: Handle| d.links.remove(&handle).map(drop).ok_or(Status::INVALID_HANDLE),
    }
}
