//! Modules and kernels.

use std::ffi::{CStr, c_char};
use std::sync::{Arc, Mutex};

use super::abi::{Error, Out, Status, answer, array, describe};
use super::device::{Device, MAX_GROUP_SIZE, MAX_SUBGROUP_SIZE};
use super::init::Context;
use super::loader::no_ops;
use super::spirv::{self, Program, Range, Run, Unsupported};
use super::structures::*;
use super::{lock, refuse};

const STRUCTURE_TYPE_MODULE_PROGRAM: u32 = 0x2_0002;
/// How many arguments a kernel accepts that couldn't be decoded.
const MAX_ARGUMENTS: u32 = 256;

/// One entry for each binary that it was made from: `None` if that isn't SPIR-V.
struct Module(Vec<Option<spirv::Module>>);

/// Nothing is compiled, so it is always empty. It needs an address.
struct BuildLog(#[expect(dead_code)] u8);

pub struct Kernel {
    name: String,
    /// Libraries create kernels that they never launch, so only a launch is refused.
    program: Result<Arc<Program>, Unsupported>,
    settings: Mutex<Settings>,
}

/// What the application sets before a launch.
#[derive(Clone)]
struct Settings {
    arguments: Vec<Vec<u8>>,
    range: Range,
}

/// A kernel with the settings that it had when it was appended.
#[derive(Clone)]
pub struct Launch {
    program: Arc<Program>,
    settings: Settings,
}

impl Module {
    fn decode(&self, name: &[u8]) -> Result<Result<Program, Unsupported>, Error> {
        match self.0.iter().flatten().find(|module| module.has_kernel(name)) {
            Some(module) => Ok(Program::decode(module, name)),
            None if self.0.iter().any(Option::is_none) => Ok(Err("native code".into())),
            None => Err(Error::INVALID_KERNEL_NAME),
        }
    }
}

impl Kernel {
    pub fn launch(&self, groups: [u32; 3]) -> Launch {
        let program = self.program.clone().unwrap_or_else(|why| refuse_kernel(&self.name, &why));
        let mut settings = lock(&self.settings).clone();
        settings.range.groups = groups;
        Launch { program, settings }
    }

    fn argument_count(&self) -> u32 {
        self.program.as_ref().map_or(MAX_ARGUMENTS, |program| program.argument_count() as u32)
    }
}

impl Launch {
    pub fn start(self, device: &'static Device) -> Run {
        Run::new(self.program, device, self.settings.range, &self.settings.arguments)
    }
}

fn refuse_kernel(name: &str, why: &Unsupported) -> ! {
    refuse(format_args!("the kernel {name}: it has {why}"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeModuleCreate(
    _: &Context,
    _: &Device,
    desc: &ze_module_desc_t,
    out: Out<Box<Module>>,
    log: Option<Out<Box<BuildLog>>>,
) -> Status {
    // SAFETY: the caller's descriptors give each binary with its size.
    let binaries = unsafe {
        match desc.header.extension(STRUCTURE_TYPE_MODULE_PROGRAM) {
            None => vec![array(desc.pInputModule, desc.inputSize)],
            Some(program) => {
                let program = &*program.cast::<ze_module_program_exp_desc_t>();
                let starts = array(program.pInputModules, program.count as usize);
                let sizes = array(program.inputSizes, program.count as usize);
                starts.iter().zip(sizes).map(|(&start, &size)| array(start, size)).collect()
            }
        }
    };
    if let Some(log) = log {
        log.write(Box::new(BuildLog(0)));
    }
    answer(out, Box::new(Module(binaries.into_iter().map(spirv::Module::parse).collect())))
}

#[unsafe(no_mangle)]
extern "C" fn zeModuleDestroy(_: Box<Module>) -> Status {
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeModuleGetProperties(_: &Module, out: &mut ze_module_properties_t) -> Status {
    describe(out, Default::default())
}

#[unsafe(no_mangle)]
extern "C" fn zeModuleBuildLogGetString(
    _: &BuildLog,
    size: Out<usize>,
    text: Option<Out<c_char>>,
) -> Status {
    if let Some(text) = text {
        text.write(0);
    }
    answer(size, 1)
}

#[unsafe(no_mangle)]
extern "C" fn zeModuleBuildLogDestroy(_: Box<BuildLog>) -> Status {
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeKernelCreate(
    module: &Module,
    desc: &ze_kernel_desc_t,
    out: Out<Box<Kernel>>,
) -> Status {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(desc.pKernelName) };
    let program = module.decode(name.to_bytes())?.map(Arc::new);
    let range = Range { groups: [1; 3], group_size: [1; 3], offset: [0; 3] };
    let settings = Mutex::new(Settings { arguments: Vec::new(), range });
    answer(out, Box::new(Kernel { name: name.to_string_lossy().into(), program, settings }))
}

#[unsafe(no_mangle)]
extern "C" fn zeKernelDestroy(_: Box<Kernel>) -> Status {
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeKernelGetName(kernel: &Kernel, size: &mut usize, out: *mut u8) -> Status {
    let name = [kernel.name.as_bytes(), &[0]].concat();
    if *size == 0 || out.is_null() {
        *size = name.len();
    } else {
        // SAFETY: the caller gives room for `size` bytes.
        unsafe { out.copy_from(name.as_ptr(), name.len().min(*size)) };
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeKernelGetProperties(kernel: &Kernel, out: &mut ze_kernel_properties_t) -> Status {
    let properties = ze_kernel_properties_t {
        numKernelArgs: kernel.argument_count(),
        maxSubgroupSize: MAX_SUBGROUP_SIZE,
        maxNumSubgroups: MAX_GROUP_SIZE / MAX_SUBGROUP_SIZE,
        ..Default::default()
    };
    describe(out, properties)
}

/// A null value is a null pointer. It may ask for local memory too, but that is refused.
#[unsafe(no_mangle)]
unsafe extern "C" fn zeKernelSetArgumentValue(
    kernel: &Kernel,
    index: u32,
    size: usize,
    value: *const u8,
) -> Status {
    Error::INVALID_KERNEL_ARGUMENT_INDEX.unless(index < kernel.argument_count())?;
    // SAFETY: the caller passes `size` bytes.
    let value = if value.is_null() { &[0; 8] } else { unsafe { array(value, size) } };
    let arguments = &mut lock(&kernel.settings).arguments;
    arguments.resize(arguments.len().max(index as usize + 1), Vec::new());
    arguments[index as usize] = value.to_vec();
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeKernelSetGroupSize(kernel: &Kernel, x: u32, y: u32, z: u32) -> Status {
    let items = x.saturating_mul(y).saturating_mul(z);
    Error::INVALID_GROUP_SIZE_DIMENSION.unless((1..=MAX_GROUP_SIZE).contains(&items))?;
    lock(&kernel.settings).range.group_size = [x, y, z];
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeKernelSetGlobalOffsetExp(kernel: &Kernel, x: u32, y: u32, z: u32) -> Status {
    lock(&kernel.settings).range.offset = [x, y, z];
    Ok(())
}

/// The widest group that divides the range.
#[unsafe(no_mangle)]
extern "C" fn zeKernelSuggestGroupSize(
    _: &Kernel,
    range_x: u32,
    _range_y: u32,
    _range_z: u32,
    x: Out<u32>,
    y: Out<u32>,
    z: Out<u32>,
) -> Status {
    x.write((1..=MAX_GROUP_SIZE).rfind(|&size| range_x.is_multiple_of(size)).unwrap_or(1));
    y.write(1);
    answer(z, 1)
}

// All memory is resident, and there is no cache.
no_ops! { zeKernelSetIndirectAccess zeKernelSetCacheConfig }
