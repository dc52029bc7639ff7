//! Kernels, assembled here from the numbers of the SPIR-V specification.

use crate::ze::*;
use crate::{assert_refused, in_own_process};

/// An opcode and its operands.
type Instruction<'a> = (u32, &'a [u32]);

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
    (21, &[15, 32, 0]),          // %15 = u32
    (43, &[15, 16, 2]),          // %16 = the scope Workgroup
    (43, &[15, 17, 3]),          // %17 = the scope Subgroup
    (43, &[3, 18, 0]),           // %18 = 0u8
    (43, &[3, 19, 1]),           // %19 = 1u8
];

#[rustfmt::skip]
const START: &[Instruction] = &[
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

/// After [`MULTIPLY`]: `out[id]` says whether any product in the sub-group is `settings.1`.
#[rustfmt::skip]
const VOTE: &[Instruction] = &[
    (170, &[2, 41, 35, 33]),     // %41 = sum == %33
    (262, &[2, 42, 17, 41]),     // %42 = GroupAny %41
    (169, &[3, 43, 42, 19, 18]), // %43 = %42 as u8
    (62, &[40, 43]),             // *%40 = %43
];

#[rustfmt::skip]
const STORE_ID_AFTER_ASSEMBLY: &[Instruction] = &[
    (61, &[5, 30, 12]),        // %30 = *%12
    (81, &[4, 31, 30, 0]),     // %31 = id
    (113, &[15, 32, 31]),      // %32 = id as u32
    (5611, &[15, 33, 90, 32]), // %33 = AsmCall %90 %32
    (113, &[3, 34, 33]),       // %34 = %33 as u8
    (70, &[7, 35, 21, 31]),    // %35 = &out[id]
    (62, &[35, 34]),           // *%35 = %34
];

/// `out[id] = id`, and after a barrier, `out[id] = out[settings.1]`.
#[rustfmt::skip]
const READ_AFTER_BARRIER: &[Instruction] = &[
    (61, &[5, 30, 12]),         // %30 = *%12
    (81, &[4, 31, 30, 0]),      // %31 = id
    (113, &[3, 32, 31]),        // %32 = id as u8
    (70, &[7, 33, 21, 31]),     // %33 = &out[id]
    (62, &[33, 32]),            // *%33 = %32
    (224, &[16, 16, 16]),       // ControlBarrier
    (70, &[9, 34, 22, 13, 14]), // %34 = &settings[0].1
    (61, &[4, 35, 34]),         // %35 = *%34
    (70, &[7, 36, 21, 35]),     // %36 = &out[%35]
    (61, &[3, 37, 36]),         // %37 = *%36
    (62, &[33, 37]),            // *%33 = %37
];

/// Waits until `out[0]` isn't zero.
#[rustfmt::skip]
const SPIN: &[Instruction] = &[
    (249, &[24]),            // goto %24
    (248, &[24]),            // %24:
    (61, &[3, 30, 21, 1]),   // %30 = volatile out[0]
    (170, &[2, 31, 30, 18]), // %31 = %30 == 0
    (250, &[31, 24, 25]),    // if %31 goto %24 else %25
    (248, &[25]),            // %25:
];

const RETURN_AND_END: &[Instruction] = &[(253, &[]), (56, &[])];

fn assemble(body: &[Instruction]) -> Vec<u32> {
    encode(&[DECLARATIONS, START, body, RETURN_AND_END].concat())
}

/// Declares %90 as a snippet of assembly.
fn with_assembly(text: &str, constraints: &str, body: &[Instruction]) -> Vec<u32> {
    let mut operands = vec![15, 90, 11, 0];
    for string in [text, constraints] {
        let padded = [string.as_bytes(), &[0; 4]].concat();
        operands.extend(padded.as_chunks().0.iter().copied().map(u32::from_le_bytes));
    }
    encode(&[DECLARATIONS, &[(5610, &operands)], START, body, RETURN_AND_END].concat())
}

fn encode(instructions: &[Instruction]) -> Vec<u32> {
    let mut words = vec![0x0723_0203, 0x1_0000, 0, 100, 0];
    for &(opcode, operands) in instructions {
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

/// What one work group of so many items leaves in `out`.
fn run(ze: &Ze, binary: &[u32], setting: u64, items: usize) -> Vec<u8> {
    let (list, memory, kernel) =
        (ze.in_order_list(0), ze.device_memory(0, items), kernel(ze, binary));
    ze.ok("zeKernelSetArgumentValue", &[kernel, 0, 8, input(&memory)]);
    ze.ok("zeKernelSetArgumentValue", &[kernel, 1, 16, input(&[0, setting])]);
    ze.ok("zeKernelSetGroupSize", &[kernel, items, 1, 1]);
    ze.ok("zeCommandListAppendLaunchKernel", &[list, kernel, input(&[1u32; 3])]);
    ze.finish(list);
    ze.read(0, memory, items)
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
fn what_is_not_implemented_is_refused_by_name() {
    let output = in_own_process(|| launch(&assemble(&[(5056, &[4, 30, 15])])));
    assert_refused(&output, "the kernel k: it has a SPIR-V instruction with opcode 5056");
}

#[test]
fn so_is_an_unknown_line_of_assembly() {
    let output = in_own_process(|| {
        launch(&with_assembly("sbarrier.wait\nmad $0", "", &[(5611, &[1, 30, 90])]))
    });
    assert_refused(&output, "the kernel k: it has the GPU assembly `mad $0`");
}

#[test]
fn lanes_that_have_parted_meet_again_for_a_vote() {
    let ze = Ze::new();
    let bytes = run(&ze, &assemble(&[MULTIPLY, VOTE].concat()), 5, 32);
    // Only item 1 has the product 5, so only its sub-group says yes.
    assert_eq!(bytes, [[1; 16], [0; 16]].concat());
}

#[test]
fn assembly_moves_a_number_between_lanes() {
    let text = "mov (M1, 1) $0(0, 15)<1> $0(0, 3)<0;1,0>";
    let bytes = run(&Ze::new(), &with_assembly(text, "=rw,0", STORE_ID_AFTER_ASSEMBLY), 0, 16);
    assert_eq!(bytes, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 3]);
}

#[test]
fn a_barrier_waits_for_the_other_sub_groups() {
    assert_eq!(run(&Ze::new(), &assemble(READ_AFTER_BARRIER), 31, 32), [31; 32]);
}

#[test]
fn a_spinning_kernel_waits_for_a_store_and_does_not_hold_up_its_list() {
    let ze = Ze::new();
    let (list, memory, ended) =
        (ze.immediate_list(0, 0, ASYNCHRONOUS), ze.device_memory(0, 1), ze.event());
    let kernel = kernel(&ze, &assemble(SPIN));
    ze.ok("zeKernelSetArgumentValue", &[kernel, 0, 8, input(&memory)]);
    ze.ok("zeCommandListAppendLaunchKernel", &[list, kernel, input(&[3u32, 1, 1]), ended]);
    assert_eq!(ze.call("zeEventHostSynchronize", &[ended, SHORT]), NOT_READY);
    ze.fill(list, memory, 1, 1, 0);
    ze.ok("zeEventHostSynchronize", &[ended, LONG]);
}

#[test]
fn a_kernel_that_reads_outside_every_allocation_faults() {
    let output = in_own_process(|| _ = run(&Ze::new(), &assemble(READ_AFTER_BARRIER), 1 << 16, 1));
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && message.contains("page fault on emulated GPU 0"),
        "{message}"
    );
}

#[test]
fn a_native_binary_is_refused() {
    let output = in_own_process(|| launch(&[u32::from_le_bytes(*b"\x7fELF"); 16]));
    assert_refused(&output, "the kernel k: it has native code");
}
