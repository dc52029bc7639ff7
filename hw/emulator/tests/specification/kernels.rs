//! Kernels, assembled here from the numbers of the SPIR-V specification.

use crate::ze::*;
use crate::{assert_refused, in_own_process};

/// An opcode and its operands.
type Instruction = (u32, &'static [u32]);

/// Declares the kernel `k`, which is the function %20, and what its bodies below use.
#[rustfmt::skip]
const DECLARATIONS: &[Instruction] = &[
    (15, &[6, 20, b'k' as u32]), // EntryPoint Kernel %20 "k"
    (71, &[12, 11, 28]),         // Decorate %12 BuiltIn GlobalInvocationId
    (71, &[22, 38, 2]),          // Decorate %22 FuncParamAttr ByVal
    (19, &[1]),                  // %1 = void
    (20, &[2]),                  // %2 = bool
    (21, &[3, 8, 0]),            // %3 = u8
    (21, &[4, 64, 0]),           // %4 = u64
    (23, &[5, 4, 3]),            // %5 = u64 x 3
    (30, &[6, 3, 4]),            // %6 = struct { u8, u64 }
    (32, &[7, 5, 3]),            // %7 = global u8*
    (32, &[8, 7, 6]),            // %8 = private %6*
    (32, &[9, 7, 4]),            // %9 = private u64*
    (32, &[10, 1, 5]),           // %10 = input %5*
    (33, &[11, 1, 7, 8]),        // %11 = void(%7, %8)
    (59, &[10, 12, 1]),          // %12 = Variable
    (43, &[4, 13, 0, 0]),        // %13 = 0
    (43, &[4, 14, 1, 0]),        // %14 = 1
    (54, &[1, 20, 0, 11]),       // %20 = Function
    (55, &[7, 21]),              // %21 = out
    (55, &[8, 22]),              // %22 = settings
    (248, &[23]),                // %23:
];

/// `out[id] = id * settings.1`, by repeated addition.
#[rustfmt::skip]
const MULTIPLY: &[Instruction] = &[
    (61, &[5, 30, 12]),               // %30 = *%12
    (81, &[4, 31, 30, 0]),            // %31 = id
    (70, &[9, 32, 22, 13, 14]),       // %32 = &settings[0].1
    (61, &[4, 33, 32]),               // %33 = *%32
    (249, &[24]),                     // goto %24
    (248, &[24]),                     // %24:
    (245, &[4, 34, 13, 23, 37, 25]),  // %34 = count: 0, then %37
    (245, &[4, 35, 13, 23, 38, 25]),  // %35 = sum: 0, then %38
    (176, &[2, 36, 34, 31]),          // %36 = count < id
    (250, &[36, 25, 26]),             // if %36 goto %25 else %26
    (248, &[25]),                     // %25:
    (128, &[4, 37, 34, 14]),          // %37 = count + 1
    (128, &[4, 38, 35, 33]),          // %38 = sum + %33
    (249, &[24]),                     // goto %24
    (248, &[26]),                     // %26:
    (113, &[3, 39, 35]),              // %39 = sum as u8
    (70, &[7, 40, 21, 31]),           // %40 = &out[id]
    (62, &[40, 39]),                  // *%40 = %39
];

const RETURN_AND_END: &[Instruction] = &[(253, &[]), (56, &[])];

fn assemble(body: &[Instruction]) -> Vec<u32> {
    let mut words = vec![0x0723_0203, 0x1_0000, 0, 100, 0];
    for &(opcode, operands) in [DECLARATIONS, body, RETURN_AND_END].concat().iter() {
        words.push((operands.len() as u32 + 1) << 16 | opcode);
        words.extend(operands);
    }
    words
}

fn module(ze: &Ze, binary: &[u32]) -> usize {
    let mut module = 0usize;
    let desc = desc(0x1b, [0, size_of_val(binary), input(binary), 0, 0]);
    ze.ok("zeModuleCreate", &[ze.context, ze.devices[0], input(&desc), output(&mut module)]);
    module
}

fn kernel(ze: &Ze, binary: &[u32]) -> usize {
    ze.create("zeKernelCreate", &[module(ze, binary), input(&desc(0x1d, [0, input(c"k")]))])
}

fn launch(binary: &[u32]) {
    let ze = Ze::new();
    let arguments = [ze.in_order_list(0), kernel(&ze, binary), input(&[1u32; 3])];
    ze.ok("zeCommandListAppendLaunchKernel", &arguments);
}

#[test]
fn each_work_item_runs_with_the_arguments_of_the_launch() {
    let ze = Ze::new();
    let (list, memory) = (ze.in_order_list(0), ze.device_memory(0, 8));
    let kernel = kernel(&ze, &assemble(MULTIPLY));
    let set_factor = |factor: u64| {
        ze.ok("zeKernelSetArgumentValue", &[kernel, 1, 16, input(&[u64::MAX, factor])]);
    };
    ze.ok("zeKernelSetArgumentValue", &[kernel, 0, 8, input(&memory)]);
    set_factor(50);
    ze.ok("zeKernelSetGroupSize", &[kernel, 2, 1, 1]);
    ze.ok("zeKernelSetGlobalOffsetExp", &[kernel, 1, 0, 0]);
    let gate = ze.block(list);
    ze.ok("zeCommandListAppendLaunchKernel", &[list, kernel, input(&[3u32, 1, 1])]);
    set_factor(1);
    ze.ok("zeEventHostSignal", &[gate]);
    ze.finish(list);
    assert_eq!(ze.read(0, memory, 8), [0, 50, 100, 150, 200, 250, 44, 0]);
}

#[test]
fn a_kernel_name_and_an_argument_index_are_checked() {
    let (ze, binary) = (Ze::new(), assemble(&[]));
    let other = desc(0x1d, [0, input(c"other")]);
    let arguments = [module(&ze, &binary), input(&other), output(&mut 0usize)];
    assert_eq!(ze.call("zeKernelCreate", &arguments), 0x7800_0011);
    let arguments = [kernel(&ze, &binary), 2, 8, input(&0u64)];
    assert_eq!(ze.call("zeKernelSetArgumentValue", &arguments), 0x7800_0015);
}

#[test]
fn a_kernel_with_assembly_is_refused_by_name() {
    let output = in_own_process(|| launch(&assemble(&[(5611, &[1, 30, 31])])));
    assert_refused(&output, "the kernel k: it has GPU assembly");
}

#[test]
fn a_kernel_with_a_barrier_is_refused_before_it_starts() {
    let output = in_own_process(|| launch(&assemble(&[(224, &[14, 14, 13])])));
    assert_refused(&output, "the kernel k: it has a SPIR-V instruction with opcode 224");
}

#[test]
fn a_native_binary_is_refused() {
    let output = in_own_process(|| launch(&[u32::from_le_bytes(*b"\x7fELF"); 16]));
    assert_refused(&output, "the kernel k: it has native code");
}
